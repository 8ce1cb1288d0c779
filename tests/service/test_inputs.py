import shutil

import pytest

from dpl_core.data.check import check_job
from dpl_core.data.fingerprint import fingerprint
from dpl_core.errors import InputError
from dpl_core.plan.documents import resolve_job
from dpl_core.store.events import EventLog
from tests.helpers import noise, save, scene_job
from workers.inputs import require_same_data


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


def test_new_data_is_taken_only_after_that_very_data_was_refused(data, tmp_path):
    job, events = resolve_job(scene_job(data)), EventLog(tmp_path / "events.jsonl")

    def accepted():
        try:
            return require_same_data(events, [(job, check_job(job).data())]) is None
        except InputError:
            return False

    assert [accepted(), accepted()] == [True, True]
    extra = save(data / "target/images/one.png", noise(1))
    assert not accepted()
    extra.unlink()
    assert accepted()
    save(extra, noise(1))
    assert not accepted()
    save(extra, noise(2))
    assert [accepted(), accepted(), accepted()] == [False, True, True]


def test_the_fingerprint_follows_every_file_that_the_check_reads(data):
    (data / "table.csv").write_text("sky,0")
    audit = shutil.copytree(data / "test/labels", data / "audit")
    job = resolve_job(
        scene_job(data, source={"table": str(data / "table.csv")}, target={"audit_labels": str(audit)})
    )
    seen = [fingerprint(job, None), fingerprint(job, None)]
    folders = ("source/images", "source/labels", "target/images", "test/labels", "audit")
    for path in (data / "table.csv", *(data / folder / "0001.png" for folder in folders)):
        path.write_bytes(path.read_bytes() + b"\n")
        seen.append(fingerprint(job, None))
    assert (seen[0] == seen[1], len(set(seen))) == (True, 7)
