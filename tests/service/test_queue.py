"""The queue's order, case by case and in a seeded simulation."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from service.jobs import queue
from service.jobs.queue import MAX_PASSES, Reservation, decide
from workers.attempt import Placement

GPUS = 4
NODES = [{"CPU": GPUS, "GPU": GPUS}]


def reservation(number, owner="lab-a", gpus=1, **details):
    return Reservation(
        str(number), owner, Placement(device="cuda", workers=gpus, cpus=1), number=number, **details
    )


def started(waiting, running=(), last_turns=None):
    return [job.number for job in decide(waiting, running, NODES, last_turns or {}).starts]


def test_priority_goes_first_then_who_holds_least_then_whose_turn_it_is_then_age():
    waiting = [
        reservation(1),
        reservation(2),
        reservation(3, "lab-b"),
        reservation(4, "lab-b"),
        reservation(5, priority=1),
    ]
    assert started(waiting) == [5, 3, 1, 4]
    assert started(waiting[:4], [reservation(0, gpus=2)]) == [3, 4]
    whole = [reservation(1, gpus=GPUS), reservation(2, "lab-b", gpus=GPUS)]
    assert [started(whole), started(whole, last_turns={"lab-a": 7})] == [[1], [2]]


def test_a_job_that_fits_passes_an_equal_until_that_is_overdue_and_never_a_higher_one():
    large, small, running = reservation(1, gpus=GPUS), reservation(2), [reservation(0, "lab-b")]
    decision = decide([large, small], running, NODES, {})
    assert (decision.starts, decision.passes["1"]) == ([small], 1)
    assert decision.reasons["1"] == "4 GPU(s); earlier jobs leave 3 of 4 free; held by lab-b's job 0"
    for change, why in [
        ({"passes": MAX_PASSES}, "is next in line"),
        ({"priority": 1}, "has a higher priority"),
    ]:
        decision = decide([replace(large, **change), small], running, NODES, {})
        assert decision.reasons["2"] == f"lab-a's job 1, which {why}"


def test_a_job_that_waits_to_be_retried_keeps_its_room():
    assert started([reservation(1, gpus=3, delay="try 3"), reservation(2, gpus=2), reservation(3)]) == [3]


def simulate(seed, arrivals, ticks=400):
    """Yields each tick's waiting jobs, running jobs and decision. A job runs for one to five ticks."""
    chance, waiting, ends, last_turns, count = random.Random(seed), [], {}, {}, 0
    for tick in range(ticks):
        ends = {job: end for job, end in ends.items() if end > tick}
        for details in arrivals(chance, tick, waiting):
            waiting.append(reservation(count := count + 1, **details))
        decision = decide(waiting, list(ends), NODES, last_turns)
        yield list(waiting), list(ends), decision
        for job in decision.starts:
            ends[job], last_turns[job.owner] = tick + chance.randint(1, 5), tick + 1
        waiting = [
            replace(job, passes=decision.passes[job.job_id]) for job in waiting if job not in decision.starts
        ]


def held(jobs, owner=None):
    return sum(job.placement.workers for job in jobs if owner in (None, job.owner))


@pytest.mark.parametrize("seed", range(5))
def test_in_a_random_load_every_start_keeps_the_order_and_every_job_starts(seed):
    def arrivals(chance, tick, _):
        owner, priority = chance.choice(["lab-a", "lab-a", "lab-b", "lab-c"]), chance.choice([0, 0, 0, 1, -1])
        is_due = tick < 200 and chance.random() < 0.7
        return [{"owner": owner, "priority": priority, "gpus": chance.choice([1, 1, 2, 4])}] * is_due

    passings = 0
    for waiting, running, decision in simulate(seed, arrivals):
        assert decision.reasons.keys() == {job.job_id for job in waiting if job not in decision.starts}
        for job in decision.starts:
            waiting.remove(job)
            free = GPUS - held(running)
            assert job.placement.workers <= free - held(
                each for each in waiting if each.priority > job.priority
            )
            equals = [each for each in waiting if each.priority == job.priority]
            if all(decision.passes[each.job_id] < MAX_PASSES for each in (job, *equals)):
                poorer = [each for each in equals if held(running, each.owner) < held(running, job.owner)]
                older = [each for each in equals if each.owner == job.owner and each.number < job.number]
                assert all(each.placement.workers > free for each in poorer + older)
                passings += bool(poorer + older)
            running.append(job)
    assert (waiting, passings > 0) == ([], True)


def longest_wait_of_large_jobs(seed):
    """Two people keep the queue full of small jobs, while a third now and then needs the whole cluster."""

    def arrivals(_, tick, waiting):
        small = [{"owner": "lab-a"}, {"owner": "lab-b"}] * 2 * (len(waiting) < 8)
        return small + [{"owner": "lab-c", "gpus": GPUS}] * (tick % 50 == 10)

    waits = Counter(job.job_id for waiting, _, _ in simulate(seed, arrivals) for job in waiting)
    return max(waits.values())


@pytest.mark.parametrize("seed", range(5))
def test_no_job_starves_under_an_endless_stream_of_smaller_ones(seed, monkeypatch):
    assert longest_wait_of_large_jobs(seed) < 30
    monkeypatch.setattr(queue, "MAX_PASSES", 10**6)
    assert longest_wait_of_large_jobs(seed) > 60


def test_one_persons_long_queue_leaves_another_most_of_their_share():
    def arrivals(_, tick, waiting):
        return [{"owner": "lab-a"}] * 150 * (tick == 0) + [{"owner": "lab-b"}] * 2 * (len(waiting) < 160)

    starts = Counter(job.owner for _, _, decision in simulate(0, arrivals, 100) for job in decision.starts)
    assert 0.8 < starts["lab-b"] / starts["lab-a"] < 1.25
