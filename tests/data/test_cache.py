import numpy as np

from dpl_core.data.sampling import cache


def test_a_file_is_decoded_again_only_if_it_changed_or_was_pushed_out(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    files, decoded = cache.DecodedFiles(), []

    def read(name, reading=None):
        files.read(tmp_path / name, reading, lambda: decoded.append(name) or np.zeros(100, np.uint8))

    for name in "abc":
        (tmp_path / name).write_text("old")
    for name in "abacab":
        read(name)
    (tmp_path / "a").write_text("newer")
    read("a")
    read("a", "at another size")
    assert ("".join(decoded), files.size) == ("abcbaa", 200)
