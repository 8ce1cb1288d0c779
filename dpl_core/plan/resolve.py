"""Fills in what a job leaves to `auto`, once: later attempts keep the first one's choices."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dpl_core.data.check.job import JobData
from dpl_core.disk import exists, is_dir
from dpl_core.plan.auto import choose
from dpl_core.plan.choices import Choices
from dpl_core.plan.compile import Plan, compile_plan
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.recipes import SETTINGS_READ
from dpl_core.spec.documents import look_up, merge, nested, validate
from dpl_core.spec.job import Job
from dpl_core.spec.settings import Method
from dpl_core.store.files import read_json, write_json
from dpl_core.store.models import read_description

# These change no choice, so a job may change them and keep its training.
_FREE = ("checkpoint_seconds", "checkpoint_steps", "control")


def resolve_plan(
    job: Job, data: JobData, hardware: Callable[[], Hardware], record: Path | None = None
) -> tuple[Plan, Choices]:
    """Resolves `auto` and compiles the plan, whose findings then include the notes on its settings."""
    resolved, choices = resolve_auto(job, data, hardware, record)
    notes = [*data.findings["notes"], *_unread_settings(job, resolved), *_note_on_trained_weights(job)]
    return compile_plan(resolved, replace(data, findings=data.findings | {"notes": notes})), choices


def resolve_auto(
    job: Job, data: JobData, hardware: Callable[[], Hardware], record: Path | None = None
) -> tuple[Job, Choices]:
    """Makes `auto`'s choices, or reuses those in `record` if the settings and training data are the same."""
    if job.preset != "auto":
        return job, []
    given = {key: value for key, value in job.given_settings().items() if key not in _FREE}
    request = {"given": given, "source": data.source.images.digest, "target": data.target.digest}
    fixed = read_json(record) if record and exists(record) else {}
    if fixed.get("request") != request:
        choices = choose(job, data, hardware())
        document = job.document()
        for choice in choices:
            document = merge(nested(choice["setting"], choice["value"]), document)
        settings = validate(Job, document).model_dump(mode="json", include=Method.model_fields.keys() - _FREE)
        fixed = {"request": request, "choices": choices, "settings": settings}
        if record:
            write_json(record, fixed)
    return validate(Job, merge(job.document(), fixed["settings"])), fixed["choices"]


def _unread_settings(requested: Job, resolved: Job) -> list[str]:
    """Returns notes on the settings of an `auto` job that only another recipe than its own would read."""
    given = requested.given_settings() if requested.preset == "auto" else {}
    notes, covered = [], set(SETTINGS_READ[resolved.recipe](resolved))
    for recipe, reads in SETTINGS_READ.items():
        unread = [name for name in reads(resolved) if name not in covered]
        if names := [name for name in unread if look_up(given, name) is not None]:
            notes.append(f"{', '.join(names)}: no effect without 'recipe: {recipe}'")
            covered.update(names)
    return notes


def _note_on_trained_weights(job: Job) -> list[str]:
    weights = job.segmenter.weights
    if not (weights and is_dir(weights) and read_description(weights).head_trained):
        return []
    return [
        "segmenter.weights: the source-only models start from this trained model too, so they keep whatever "
        f"it has learnt of the target, and the gains are those of this job alone. The model is {weights}"
    ]
