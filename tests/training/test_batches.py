import errno

import pytest

from dpl_core.data.sampling.crops import Crops
from dpl_core.spec.settings import Augmentation
from dpl_core.training import batches
from tests.helpers import CPU


def test_a_storage_error_comes_back_intact_from_a_loader_process(monkeypatch):
    def read_from_a_failing_server(index):  # Local, as the streams' own functions are.
        raise OSError(errno.ESTALE, "Stale file handle", "image.png")

    monkeypatch.setattr(batches, "loader_processes", lambda device: 1)
    crops = Crops(1, read_from_a_failing_server, None, (32, 32), Augmentation(), (0, 0))
    with pytest.raises(OSError, match="Stale") as caught:
        next(batches.Batches({"source": crops}, 1, CPU).over(range(1)))
    assert (caught.value.errno, caught.value.filename) == (errno.ESTALE, "image.png")
