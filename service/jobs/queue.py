"""The queue's order: which waiting jobs start now, and what the others wait for. It does no I/O.

A higher priority goes first. Among equals, the person who holds least does; then the person whose last turn
is longest ago; then the oldest job. A job that fits passes an equal that does not, until that one is overdue.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from service.jobs.cluster import Node
from service.jobs.placement import contention
from workers.attempt import Placement

MAX_PASSES = 3  # A job that equals have passed this often is overdue: it goes first, and reserves its room.
MAX_NAMED = 3  # The most running jobs that a reason names.


@dataclass(frozen=True)
class Reservation:
    """What one job holds of the cluster, or waits for."""

    job_id: str
    owner: str
    placement: Placement
    priority: int = 0
    number: int = 0  # The order of submission.
    passes: int = 0
    delay: str | None = None  # Why it may not start yet even if it fits. It keeps its room meanwhile.


@dataclass
class Decision:
    starts: list[Reservation] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # What each other job waits for, by its id.
    passes: dict[str, int] = field(default_factory=dict)  # How often each job has now been passed, by its id.


def decide(
    waiting: Sequence[Reservation],
    running: Sequence[Reservation],
    nodes: Sequence[Node],
    last_turns: Mapping[str, float],
) -> Decision:
    """Goes through the queue once. `last_turns` says when a job of each person last started."""
    walk = _Walk(nodes, list(running), defaultdict(float, last_turns))
    walk.decision.passes = {job.job_id: job.passes for job in waiting}
    in_order = sorted(waiting, key=lambda job: (-job.priority, job.number))
    for _, equals in groupby(in_order, lambda job: job.priority):
        walk.through(list(equals))
    return walk.decision


@dataclass
class _Walk:
    nodes: Sequence[Node]
    running: list[Reservation]
    last_turns: dict[str, float]
    higher: list[Reservation] = field(default_factory=list)  # The waiting jobs of higher priorities.
    decision: Decision = field(default_factory=Decision)

    def through(self, equals: list[Reservation]) -> None:
        """Decides for the jobs of one priority, which come oldest first."""
        lines: dict[str, deque[Reservation]] = defaultdict(deque)
        for job in equals:
            lines[job.owner].append(job)
        blocked: list[Reservation] = []
        overdue, reserving = deque(filter(self._is_overdue, equals)), list(self.higher)
        while heads := [line[0] for line in lines.values() if line]:
            job = overdue.popleft() if overdue else min(heads, key=self._rank)
            lines[job.owner].remove(job)
            if reason := job.delay or self._obstacle(job, reserving):
                self.decision.reasons[job.job_id] = reason
                blocked.append(job)
                reserving += filter(self._reserves, [job])
                continue
            # Only the oldest and the first blocked job count as passed, or a long queue falls due at once.
            for passed in {each.job_id for each in (equals[0], *blocked[:1]) if each is not job}:
                self.decision.passes[passed] += 1
            equals.remove(job)
            overdue = deque(
                each for each in equals if self._is_overdue(each) and each.job_id not in self.decision.reasons
            )
            reserving = [*self.higher, *filter(self._reserves, blocked)]
            self.decision.starts.append(job)
            self.running.append(job)
            self.last_turns[job.owner] = max(self.last_turns.values(), default=0) + 1
        self.higher += blocked

    def _is_overdue(self, job: Reservation) -> bool:
        return self.decision.passes[job.job_id] >= MAX_PASSES

    def _reserves(self, job: Reservation) -> bool:
        """Whether a blocked job keeps its room even against its equals."""
        return bool(job.delay) or self._is_overdue(job)

    def _rank(self, job: Reservation) -> tuple[float, ...]:
        held = [each.placement.total() for each in self.running if each.owner == job.owner]
        gpus, cpus = (sum(total[kind] for total in held) for kind in ("GPU", "CPU"))
        return gpus, cpus, self.last_turns[job.owner], job.number

    def _obstacle(self, job: Reservation, reserving: Sequence[Reservation]) -> str | None:
        """Says what the job lacks and who has it, or returns None if it can start."""
        if lacking := contention(job.placement, self.nodes, [each.placement for each in self.running]):
            return f"{lacking}; held by {_named(job, self.running)}"
        if contention(job.placement, self.nodes, [each.placement for each in (*self.running, *reserving)]):
            first = reserving[0]
            why = "has a higher priority" if first.priority > job.priority else "is next in line"
            return f"{first.owner}'s job {first.job_id}, which {why}"
        return None


def _named(job: Reservation, running: Sequence[Reservation]) -> str:
    """Names the running jobs, those on the job's own kind of device first."""
    holders = sorted(running, key=lambda each: each.placement.device != job.placement.device)
    names = ", ".join(f"{each.owner}'s job {each.job_id}" for each in holders[:MAX_NAMED])
    return names + f" and {len(holders) - MAX_NAMED} more" * (len(holders) > MAX_NAMED)
