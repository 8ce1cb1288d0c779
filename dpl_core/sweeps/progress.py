"""A sweep's progress, from its trials' events and the store."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dpl_core.plan.costs import share_stored, stage_costs
from dpl_core.spec.sweep import Sweep
from dpl_core.store.keys import Stage
from dpl_core.store.stages import Store
from dpl_core.sweeps.folder import SweepFolder

SECONDS_BETWEEN_EVENTS = 3.0


@dataclass
class SweepProgress:
    sweep: Sweep
    folder: SweepFolder
    store: Store
    stages: Sequence[Stage]  # Empty for a search, whose progress is counted in trials.
    first: tuple[float, float] | None = None  # The time and the fraction at the first report.
    reported_at: float = float("-inf")

    @cached_property
    def _costs(self) -> dict[str, float]:
        return stage_costs(self.stages)

    def report(self) -> None:
        if (now := time.monotonic()) - self.reported_at < SECONDS_BETWEEN_EVENTS:
            return
        self.reported_at, records = now, self.folder.records()
        ended = sum(record.state not in ("waiting", "started") for record in records)
        started = (self.folder.trial(record.id) for record in records if record.state == "started")
        active = list(filter(None, (trial.events.latest("progress") for trial in started)))
        trials = self.sweep.trial_count()
        share_of_trials = (ended + sum(event["fraction"] for event in active)) / trials
        fraction = share_stored(self.store, self.stages, self._costs) if self.stages else share_of_trials
        since, before = self.first = self.first or (now, fraction)
        latest = max(
            active, key=lambda event: event["time"], default={"stage": "starting", "step": 0, "steps": 1}
        )
        self.folder.events.append(
            "progress",
            stage=f"{ended}/{trials} trials; {latest['stage']}",
            step=latest["step"],
            steps=latest["steps"],
            fraction=round(min(1, fraction), 4),
            eta_seconds=round(max(0, 1 - fraction) * (now - since) / (fraction - before))
            if fraction > before
            else None,
        )
