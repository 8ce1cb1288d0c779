import pytest

from dpl_core.store.events import EventLog
from dpl_core.store.files import replacing
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store

STAGE = Stage("any")


def test_the_first_attempt_to_publish_wins(tmp_path):
    store = Store(tmp_path)
    with store.draft() as first, store.draft() as second:
        assert not store.has(STAGE)
        store.publish(STAGE, second, {"by": "second"})
        store.publish(STAGE, first, {"by": "first"})
    assert store.summary(STAGE) == {"by": "second"}
    assert not list((tmp_path / "drafts").iterdir())


def test_a_dead_attempts_draft_is_removed_and_a_live_one_kept(tmp_path):
    store = Store(tmp_path)
    (dead := tmp_path / "drafts" / "dead").mkdir(parents=True)
    with store.draft() as live, store.draft():
        assert live.exists()
        assert not dead.exists()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "result.json").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_the_event_log_survives_a_writer_killed_in_mid_line(tmp_path):
    log = EventLog(tmp_path / "events.jsonl")
    log.append("first")
    with log.path.open("ab") as stream:
        stream.write(b'\n{"type": "torn", "ti')
    [(offset, _)] = log.read()
    log.append("second")
    assert [event["type"] for _, event in log.read(offset)] == ["second"]
    assert log.latest("first")
    assert log.latest("first", since=offset) is None
