"""Expands a sweep into trials. Each is one variant of the job, with one seed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import product

from dpl_core.errors import InputError
from dpl_core.spec.documents import Document, look_up, merge, nested, resolve_job, validate
from dpl_core.spec.job import Job
from dpl_core.spec.papers import TABLES, Settings
from dpl_core.spec.sweep import Interval, Sweep

MAX_PROBLEMS = 10


@dataclass(frozen=True)
class Trial:
    variant: str
    settings: Settings  # What the variant sets, as the job has read it.
    job: Job


def resolve_sweep(document: Document) -> Sweep:
    """Validates a sweep and its variants, as far as that is possible without reading the data."""
    sweep = validate(Sweep, document)
    try:
        base = resolve_job(sweep.job)
    except InputError as error:
        raise InputError(*(f"job: {problem}" for problem in error.problems)) from None
    sweep = sweep.model_copy(update={"seeds": sweep.seeds or (base.seed,)})
    variants = known_variants(sweep)
    if problems := list(dict.fromkeys(_problems(sweep, [trials[0] for trials in variants]))):
        raise InputError(*problems[:MAX_PROBLEMS])
    resources = variants[0][0].job.resources.model_dump()
    return sweep.model_copy(update={"job": sweep.job | {"resources": resources}})


def known_variants(sweep: Sweep) -> list[list[Trial]]:
    """Returns each variant's trials. For a search, these are examples that span its ranges."""
    if sweep.table:
        return [trials_of(sweep, row.settings, row.label) for row in TABLES[sweep.table].rows]
    if sweep.search:
        ends = {
            name: [each.low, each.high] if isinstance(each, Interval) else each
            for name, each in sweep.search.ranges.items()
        }
        count = max(2, *map(len, ends.values()))
        spanning = (
            {name: values[min(index, len(values) - 1)] for name, values in ends.items()}
            for index in range(count)
        )
        return [trials_of(sweep, settings) for settings in spanning]
    grid = sweep.grid or {}
    return [trials_of(sweep, dict(zip(grid, values, strict=True))) for values in product(*grid.values())]


def trials_of(sweep: Sweep, settings: Settings, label: str | None = None) -> list[Trial]:
    protocol = TABLES[sweep.table].protocol if sweep.table else {}
    document = reduce(merge, (nested(*pair) for pair in (protocol | settings).items()), sweep.job)
    try:
        job = resolve_job(document)
    except InputError as error:
        raise InputError(
            *(f"with {label or label_of(settings)}: {problem}" for problem in error.problems)
        ) from None
    whole = job.model_dump(mode="json")
    typed = {name: look_up(whole, name, given) for name, given in settings.items()}
    variant = label or label_of(typed) or "as given"
    return [
        Trial(variant, typed, resolve_job(document | identity(variant, seed))) for seed in sweep.seeds or ()
    ]


def identity(variant: str, seed: int) -> Document:
    return {"name": f"{variant[:170]}, seed {seed}", "seed": seed}


def _problems(sweep: Sweep, trials: list[Trial]) -> Iterator[str]:
    seen: dict[str, Trial] = {}
    for trial in trials:
        job = trial.job
        if sweep.table and not job.test:
            yield "job: a table compares scores, so the job needs a 'test' block"
        elif sweep.search and not job.validation:
            yield "job: a search is steered by 'validation', never by 'test'; give the job that block"
        elif not (job.test or job.validation):
            yield "job: a sweep compares scores, so the job needs a 'test' or 'validation' block"
        if job.resources != trials[0].job.resources:
            yield "job: the presets ask for different devices; set resources.device in the job"
        twin = seen.setdefault(json.dumps(job.document() | {"name": None}, sort_keys=True), trial)
        if twin is not trial and not sweep.search:
            yield f"'{twin.variant}' and '{trial.variant}' would be the same job; change one of them"


def label_of(settings: Settings) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
    return ", ".join(pairs).replace('"', "")
