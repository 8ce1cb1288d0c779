"""Writes a finished job's model folder, report, scores and `result.json`."""

import filecmp
import logging
import math
import shutil
import tempfile
from itertools import count
from pathlib import Path

from dpl_core.model.load import load_model
from dpl_core.plan.compile import Plan
from dpl_core.report.page import write_report
from dpl_core.report.scores import Result, build_result, write_scores_csv
from dpl_core.store.files import read_json, replacing, write_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.leases import require_lease
from dpl_core.store.models import (
    GENERATOR_FILE,
    SEGMENTER_FILE,
    SOURCE_SEGMENTER_FILE,
    Description,
    SecondPath,
    write_description,
)
from dpl_core.store.stages import Store
from dpl_core.tasks.inputs import generator_file

logger = logging.getLogger(__name__)


def write_outputs(plan: Plan, store: Store, folder: JobFolder) -> Result:
    chosen = plan.job.preset == "auto" and folder.choices.exists()
    result = build_result(plan, store)
    result["choices"] = read_json(folder.choices)["choices"] if chosen else []
    with tempfile.TemporaryDirectory(
        prefix=".outputs-", dir=folder.lease.path.parent if folder.lease else folder.path
    ) as scratch:
        draft = JobFolder(Path(scratch))
        _write_model(draft.model, plan, store, result["selected_round"])
        write_report(draft.report, plan, store, result, load_model(draft.model, "cpu"))
        if result["scores"]:
            write_scores_csv(draft.scores, result)
        write_json(draft.result, result)
        require_lease(folder.lease)
        _publish(draft, folder)
    if not chosen:
        folder.choices.unlink(missing_ok=True)  # They are an earlier job's, and are in its `result.json`.
    return result


def _publish(draft: JobFolder, folder: JobFolder) -> None:
    """Moves the outputs into place, overwriting nothing. `result.json` goes last, to mark them complete."""
    files = (path for path in draft.path.rglob("*") if path.is_file())
    names = [str(path.relative_to(draft.path)) for path in files]
    same, unlike, _ = filecmp.cmpfiles(draft.path, folder.path, names, shallow=False)
    model_is_whole = {f"model/{path.name}" for path in draft.model.iterdir()} <= set(same)
    stale_scores = folder.scores.exists() and not draft.scores.exists()
    if unlike or stale_scores or (folder.model.exists() and not model_is_whole):
        _set_aside(folder)
    for path in filter(Path.exists, (draft.model, draft.scores, draft.report, draft.result)):
        if not (folder.path / path.name).exists():
            path.rename(folder.path / path.name)


def _set_aside(folder: JobFolder) -> None:
    """Moves the files that are in the way to `earlier-N`, since they may be another job's or the user's."""
    kept = next(path for number in count(1) if not (path := folder.path / f"earlier-{number}").exists())
    kept.mkdir()
    for path in filter(Path.exists, (folder.result, folder.model, folder.report, folder.scores)):
        path.rename(kept / path.name)
    logger.warning("The earlier outputs in this folder were moved to %s", kept)


def _write_model(path: Path, plan: Plan, store: Store, number: int) -> None:
    job, models = plan.job, plan.adaptation.rounds[number]
    weights, second_path = {SEGMENTER_FILE: store.folder(models.target_model.key) / SEGMENTER_FILE}, None
    if translation := plan.adaptation.translated_target:
        translator = translation.translator
        network, width = translator.settings.network, translator.settings.width
        second_path = SecondPath(generator=network, generator_width=width, target_weight=job.dual_weight)
        weights[SOURCE_SEGMENTER_FILE] = store.folder(models.source_model.key) / SEGMENTER_FILE
        weights[GENERATOR_FILE] = store.folder(translator.key) / generator_file("target_to_source")
    architecture = models.target_model.architecture
    description = Description(
        name=job.name,
        classes=job.classes,
        backbone=architecture.backbone,
        head=architecture.head,
        head_width=architecture.head_width,
        early_stride=architecture.early_stride,
        size=job.size,
        stretch=job.stretch,
        largest_image=max((file.size for file in plan.data.target.files), key=math.prod),
        white_level=plan.data.target.white_level,
        window=plan.data.target.window,
        float_samples=plan.data.float_samples,
        binary_masks=plan.data.binary_masks,
        dual=second_path,
    )
    with replacing(path) as draft:
        write_description(draft, description)
        for name, stored in weights.items():
            shutil.copyfile(stored, draft / name)
