"""A trial's retries, and the watch on workers that never start."""

import errno
import os
import time
from queue import SimpleQueue

import pytest

from dpl_core.errors import StoppedError, WorkError
from dpl_core.store.stages import Store
from workers import stalls
from workers.attempt import STALLED, Attempt, AttemptFolder, Placement
from workers.trial_runner import with_retries


@pytest.fixture
def attempt(tmp_path):
    AttemptFolder(tmp_path).lease.acquire()
    return Attempt(
        id="one",
        entry_point="workers.sweep:run_sweep",
        document={},
        placement=Placement(device="cpu", workers=1, cpus=1),
        folder=tmp_path,
        own=AttemptFolder(tmp_path),
        store=Store(tmp_path),
        data_roots=(),
        owner="admin",
        single_machine=True,
        side_by_side=False,
        heartbeat_seconds=0.04,
        stall_seconds=0.05,
    )


def read_from_a_dead_server():
    raise OSError(errno.EIO, os.strerror(errno.EIO))


def test_a_trial_waits_longer_before_each_try_and_says_so(attempt):
    began = time.monotonic()
    with pytest.raises(WorkError, match=r"file server failed .* 5 times in a row"):
        with_retries(attempt, attempt.job_folder, read_from_a_dead_server)
    assert time.monotonic() - began > 0.02 + 0.06 + 0.18
    waits = [event["stage"].partition(",")[0] for _, event in attempt.job_folder.events.read()]
    assert waits == [f"waiting for try {number} of 5" for number in (3, 4, 5)]


def test_a_pause_ends_a_trials_wait_for_its_next_try(attempt):
    attempt.own.lease.revoke()
    with pytest.raises(StoppedError):
        with_retries(
            attempt.model_copy(update={"heartbeat_seconds": 60}), attempt.job_folder, read_from_a_dead_server
        )


@pytest.mark.parametrize(("waiting", "least_seconds"), [(False, 0.05), (True, 0.35)])
def test_a_silent_try_is_ended_and_one_that_waits_for_workers_later(
    attempt, monkeypatch, waiting, least_seconds
):
    exits, events, began = SimpleQueue(), attempt.job_folder.events, time.monotonic()
    monkeypatch.setattr(stalls, "WATCH_SECONDS", 0.01)
    monkeypatch.setattr(stalls, "START_SECONDS", 0.3 if waiting else 60)
    monkeypatch.setattr(os, "_exit", exits.put)
    with stalls.ending_if_stalled(events, attempt.stall_seconds):
        events.report_progress("any", 0, waiting=waiting)
        assert exits.get(timeout=5) == STALLED
    assert time.monotonic() - began > least_seconds
