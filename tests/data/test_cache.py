import numpy as np
from cachetools import LRUCache

from dpl_core.data.sampling import cache


def test_a_file_is_decoded_again_only_if_it_changed_or_was_pushed_out(tmp_path, monkeypatch):
    arrays, decoded = LRUCache(250, getsizeof=len), []
    monkeypatch.setattr(cache, "_ARRAYS", arrays)

    def read(name, reading=None):
        cache.decoded(tmp_path / name, reading, lambda: decoded.append(name) or np.zeros(100, np.uint8))

    for name in "abc":
        (tmp_path / name).write_text("old")
    for name in "abacab":
        read(name)
    (tmp_path / "a").write_text("newer")
    read("a")
    read("a", "at another size")
    assert ("".join(decoded), arrays.currsize) == ("abcbaa", 200)
