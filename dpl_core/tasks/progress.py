"""Turns the progress of a job's stages into events."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dpl_core.plan.costs import share_of_cost, stage_costs
from dpl_core.store.events import Event
from dpl_core.store.keys import Stage

logger = logging.getLogger(__name__)

Emit = Callable[..., Any]  # Called as emit(kind, **details).

SECONDS_BETWEEN_EVENTS = 1.0
SECONDS_BEFORE_AN_ETA = 3.0


@dataclass
class RunProgress:
    """The progress of a whole plan, in the units of `stage_costs`."""

    emit: Emit
    stages: Sequence[Stage]
    cached: set[str]
    earlier_events: Iterable[Event] = ()
    stage_costs: dict[str, float] = field(init=False)
    cost_left: float = field(init=False)
    cost_spent: float = 0.0
    logged_steps: dict[str, int] = field(default_factory=dict)
    reported: set[str] = field(default_factory=set)  # Keys that earlier workers of this attempt finished.
    started: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        self.stage_costs = stage_costs(self.stages)
        self.cost_left = sum(amount for key, amount in self.stage_costs.items() if key not in self.cached)
        for event in self.earlier_events:
            if event["type"] == "losses":
                self.logged_steps[event["key"]] = event["step"]
            elif event["type"] == "stage_finished":
                self.reported.add(event["key"])
            elif event["type"] == "planned":  # A new attempt reports every stage again.
                self.reported.clear()

    def eta_seconds(self) -> int | None:
        elapsed = time.monotonic() - self.started
        if elapsed < SECONDS_BEFORE_AN_ETA or not self.cost_spent:
            return None
        return max(0, round(self.cost_left * elapsed / self.cost_spent))


@dataclass
class StageProgress:
    """Reports one stage's steps and losses as events, and adds its work to the plan's progress."""

    run: RunProgress
    stage: Stage
    share_done: float = 0.0
    emitted_at: float = float("-inf")
    started: float = field(default_factory=time.monotonic)

    def start(self) -> None:
        logger.info("%s: started", self.stage.name)
        self._emit("stage_started", stage_kind=self.stage.kind)

    def step(self, done: int, total: int, curve: Sequence[tuple[int, dict[str, float]]] = ()) -> None:
        share = share_of_cost(self.stage, self.run.stage_costs[self.stage.key], done / total)
        self._advance(share, counts_as_work=self.share_done > 0 or done == 1)  # Else it was resumed.
        self._log_losses(curve)
        if done == total or time.monotonic() - self.emitted_at >= SECONDS_BETWEEN_EVENTS:
            self.emitted_at = time.monotonic()
            run = self.run
            self._emit(
                "progress",
                step=done,
                steps=total,
                stage_number=run.stages.index(self.stage) + 1,
                stages=len(run.stages),
                fraction=round(min(1.0, 1 - run.cost_left / sum(run.stage_costs.values())), 4),
                eta_seconds=run.eta_seconds(),
            )

    def finish(self, curve: Sequence[tuple[int, dict[str, float]]], *, cached: bool) -> None:
        if cached and self.stage.key in self.run.reported:
            return
        seconds = time.monotonic() - self.started
        logger.info("%s: %s", self.stage.name, "found in the store" if cached else f"done in {seconds:.1f} s")
        if self.stage.key not in self.run.cached:
            self._advance(1.0, counts_as_work=not cached)
        if cached:
            self._emit("stage_started", stage_kind=self.stage.kind)
        self._log_losses(curve)
        self._emit("stage_finished", cached=cached, seconds=round(seconds, 2))

    def _advance(self, share: float, *, counts_as_work: bool) -> None:
        amount = (share - self.share_done) * self.run.stage_costs[self.stage.key]
        self.share_done = share
        self.run.cost_left -= amount
        self.run.cost_spent += amount * counts_as_work

    def _log_losses(self, curve: Sequence[tuple[int, dict[str, float]]]) -> None:
        """Logs each point once per job, though a resumed stage repeats the steps since its checkpoint."""
        logged = self.run.logged_steps.get(self.stage.key, 0)
        if curve and curve[-1][0] > logged:
            for step, losses in (point for point in curve if point[0] > logged):
                self._emit("losses", step=step, losses=losses)
            self.run.logged_steps[self.stage.key] = curve[-1][0]

    def _emit(self, kind: str, **details: Any) -> None:
        self.run.emit(kind, stage=self.stage.name, key=self.stage.key, **details)
