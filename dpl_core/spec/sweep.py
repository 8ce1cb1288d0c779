"""The sweep document, as types."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, StringConstraints, Tag, model_validator

from dpl_core.limits import MAX_TRIALS
from dpl_core.spec.job import Job
from dpl_core.spec.papers import TABLES
from dpl_core.spec.settings import AnyCase, Method, Name, Priority, Section, Seed


def _variable(setting: str) -> str:
    if setting == "seed":
        raise ValueError("list the seeds under 'seeds'")
    if setting.partition(".")[0] in ("name", "resources", "priority"):
        raise ValueError("this is the same for every trial; set it in the job")
    return setting


def _known_table(name: str) -> str:
    if name not in TABLES:
        raise ValueError(f"there is no '{name}'; use one of {', '.join(TABLES)}")
    return name


Setting = Annotated[str, StringConstraints(pattern=r"^\w+(\.\w+){0,2}$"), AfterValidator(_variable)]
Values = Annotated[list[Any], Field(min_length=1, max_length=MAX_TRIALS)]


class Interval(Section):
    low: float
    """The lowest value."""
    high: float
    """The highest value."""
    log: bool = False
    """Draw evenly on a logarithmic scale."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("'low' must be below 'high' and, with 'log', above 0")
        return self


Range = Annotated[
    Annotated[Values, Tag("choices")] | Annotated[Interval, Tag("interval")],
    Discriminator(lambda given: "choices" if isinstance(given, list) else "interval"),
]


class Search(Section):
    ranges: Annotated[dict[Setting, Range], Field(min_length=1)]
    """For each dotted setting, a list of choices or an interval."""
    samples: Annotated[int, Field(ge=1)]
    """The number of combinations to try."""
    algorithm: Annotated[Literal["random", "tpe"], AnyCase] = "random"
    """`random`, or `tpe`, which learns from the earlier samples."""
    early_stopping: bool = True
    """Stop a sample that falls behind after a round."""

    @model_validator(mode="after")
    def _varies_the_method(self) -> Self:
        if "rounds" in self.ranges:
            raise ValueError("ranges: 'validation' already chooses the round; set the most rounds in the job")
        if others := [name for name in self.ranges if name.partition(".")[0] not in Method.model_fields]:
            raise ValueError(f"ranges: '{others[0]}' is no setting of the method; a 'grid' can vary the data")
        return self


class Sweep(Section):
    name: Name = "sweep"
    """Shown in lists and in MLflow."""
    job: dict[str, Any]
    """The job that every trial changes."""
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] | None = None
    """Each variant runs once with each seed."""
    grid: Annotated[dict[Setting, Values], Field(min_length=1)] | None = None
    """For each dotted setting, the values to combine."""
    table: Annotated[str, AnyCase, AfterValidator(_known_table)] | None = None
    """The name of one of the papers' ablation tables."""
    search: Search | None = None
    """A search for the settings with the best `validation` score."""
    priority: Priority | None = None
    """Higher starts first in the service's queue. By default, the job's."""
    parallel: Annotated[int, Field(ge=1)] | None = None
    """The most trials at once. By default, as many as the cluster fits."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_jobs_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if own := [
            key for key in given if key in Job.model_fields and key not in ("name", "seed", "priority")
        ]:
            raise ValueError(
                f"'{own[0]}' is a job's key: write 'job.{own[0]}', or send a job with `dpl submit`"
            )
        if isinstance(grid := given.get("grid"), dict) and any(
            isinstance(each, dict) for each in grid.values()
        ):
            raise ValueError(
                "grid: give each setting by its dotted key, such as pseudo_labels.cap: [0.8, 0.9]"
            )
        return given

    def variant_count(self) -> int:
        if self.search:
            return self.search.samples
        return len(TABLES[self.table].rows) if self.table else math.prod(map(len, (self.grid or {}).values()))

    def trial_count(self) -> int:
        return self.variant_count() * len(self.seeds or [None])

    @model_validator(mode="after")
    def _is_one_bounded_sweep(self) -> Self:
        if sum(map(bool, (self.grid, self.table, self.search))) > 1 or not (
            self.grid or self.table or self.search or self.seeds
        ):
            raise ValueError("give one of 'grid', 'table' and 'search', or 'seeds' alone")
        if self.seeds and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: one is listed twice, which would understate the spread")
        if self.trial_count() > MAX_TRIALS:
            raise ValueError(
                f"the sweep has more than {MAX_TRIALS} trials, counting each seed; vary less, or split it"
            )
        return self
