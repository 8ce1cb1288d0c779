"""A sweep's `search`, in Ray Tune's terms."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from optuna.samplers import TPESampler
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import BasicVariantGenerator
from ray.tune.search.optuna import OptunaSearch

from dpl_core.errors import StoppedError
from dpl_core.spec.papers import Settings
from dpl_core.spec.sweep import Interval, Search
from dpl_core.store.events import EventLog
from workers.trial_runner import ROUND, SCORE

MOST_ROUNDS = 1024  # More than any job has: a trial that is never stopped ends by itself.
TPE_RANDOM_SAMPLES = 5

Point = dict[str, Any]  # Tune's view of a sample: numbers, and an index for each list of choices.


def search_space(search: Search, example: Settings) -> Point:
    """Builds Tune's space. `example` has each setting as the job read it, which shows its type."""
    space = {}
    for name, each in search.ranges.items():
        if not isinstance(each, Interval):
            space[name] = tune.choice(range(len(each)))
        elif isinstance(example[name], int):
            space[name] = (tune.lograndint if each.log else tune.randint)(int(each.low), int(each.high) + 1)
        else:
            space[name] = (tune.loguniform if each.log else tune.uniform)(each.low, each.high)
    return space


def settings_at(search: Search, point: Point) -> Settings:
    """Turns a sample into settings. Numbers keep four digits, so a row's name has the exact value."""

    def value(each: Interval | list[Any], drawn: Any) -> Any:
        if not isinstance(each, Interval):
            return each[int(drawn)]
        return (
            min(max(float(f"{drawn:.4g}"), each.low), each.high) if isinstance(drawn, float) else int(drawn)
        )

    return {name: value(each, point[name]) for name, each in search.ranges.items()}


def search_options(search: Search, earlier: list[Point], seed: int, at_once: int) -> dict[str, Any]:
    """Returns the options of `TuneConfig`. A resumed search repeats its `earlier` samples first."""
    seed = (seed + len(earlier)) % 2**32
    if search.algorithm == "tpe":
        sampler = TPESampler(seed=seed, n_startup_trials=TPE_RANDOM_SAMPLES)
        searcher = OptunaSearch(points_to_evaluate=earlier, sampler=sampler)
    else:
        # Tune does not pass its limit on to this one.
        searcher = BasicVariantGenerator(
            points_to_evaluate=earlier, random_state=seed, max_concurrent=at_once
        )
    halving = ASHAScheduler(time_attr=ROUND, max_t=MOST_ROUNDS, grace_period=1, reduction_factor=2)
    return {
        "search_alg": searcher,
        "scheduler": halving if search.early_stopping else None,
        "max_concurrent_trials": at_once if search.algorithm == "tpe" else None,
        "num_samples": search.samples,
        "metric": SCORE,
        "mode": "max",
    }


@dataclass(eq=False)
class SampleLog(tune.Callback):
    """Keeps each new sample in the sweep's event log, for the next attempt."""

    events: EventLog
    unrepeated: list[Point]  # The samples of earlier attempts that this one has yet to start again.

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        if trial.config in self.unrepeated:
            self.unrepeated.remove(trial.config)
        elif not trial.num_failures:  # Else Tune is starting it again.
            with suppress(StoppedError):
                self.events.append("sample", point=trial.config)
