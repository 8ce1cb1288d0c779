import os

import pytest
import torch
from hypothesis import settings

from dpl_core.data.scenes import write_scenes
from tests.helpers import auto_job, finish, labelled, long_job, one_thread, scene_job, weight_digests
from workers.telemetry import turn_off_telemetry

turn_off_telemetry()
# Bit-for-bit comparisons need the same number of threads here, in subprocesses and on Ray.
torch.set_num_threads(2)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test may reach the user's own service or store."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("DPL_")]:
            patch.delenv(name)
        patch.setenv("DPL_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Odd counts, so that two workers get unequal shards."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=7, test=5, size=(121, 83))
    return folder


@pytest.fixture(scope="session")
def few_labels(tmp_path_factory):
    """A data block of three more target scenes, for `labelled_target`."""
    folder = tmp_path_factory.mktemp("few-labels")
    write_scenes(folder, train=0, test=3, size=(121, 83), seed=1)
    return labelled(folder / "test")


@pytest.fixture(scope="session")
def finished(scenes, tmp_path_factory):
    """One unbroken smoke run. Tests only read it."""
    return finish(scene_job(scenes), tmp_path_factory.mktemp("finished"))


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """A run long enough for its predictions to depend on the image."""
    steps = {"source": 30, "pretrain": 40, "round": 20}
    return finish(scene_job(scenes, steps=steps), tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def automatic(scenes, tmp_path_factory):
    """As `finished`, under `auto`."""
    return finish(auto_job(scenes), tmp_path_factory.mktemp("automatic"))


@pytest.fixture(scope="session")
def unbroken(scenes, tmp_path_factory):
    """The weights that `long_job` must end with, whatever befalls it."""
    with one_thread():
        return weight_digests(finish(long_job(scenes), tmp_path_factory.mktemp("unbroken")).folder.model)


@pytest.fixture(scope="session")
def postgres():
    from tests.postgresql import running_postgres  # The GPU tests run where no server is installed.

    with running_postgres() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a skip would hide a test that never ran. Only those marked `optional` may skip there."""
    report = yield
    if os.environ.get("CI") and report.skipped and not item.get_closest_marker("optional"):
        report.outcome, report.longrepr = "failed", f"CI must run this test. {report.longrepr[-1]}"
    return report
