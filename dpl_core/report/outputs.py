"""Writes a finished job's model folders, report, scores and `result.json`."""

import filecmp
import logging
import math
import shutil
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path

from dpl_core.data.pictures import examples
from dpl_core.data.sets import Images
from dpl_core.data.tiles import WHOLE_PIXELS
from dpl_core.disk import exists, is_dir, is_file
from dpl_core.plan.compile import Plan
from dpl_core.plan.stages import TrainSegmenter
from dpl_core.report.page import origin_of, write_report
from dpl_core.report.scores import Result, build_result, write_scores_csv
from dpl_core.store.downloads import on_disk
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


SAMPLES = 6


def write_outputs(plan: Plan, store: Store, folder: JobFolder, owner: str | None = None) -> Result:
    """`owner` is the person who submitted the job to the service."""
    chosen = plan.job.preset == "auto" and exists(folder.choices)
    result = build_result(plan, store)
    result["choices"] = read_json(folder.choices)["choices"] if chosen else []
    with tempfile.TemporaryDirectory(
        prefix=".outputs-", dir=folder.lease.path.parent if folder.lease else folder.path
    ) as scratch:
        draft = JobFolder(Path(scratch))
        _write_adapted(draft.model, plan, store, result["selected_round"])
        _write_model(draft.source_only, plan, store, plan.source_only)
        if plan.labelled_only:
            _write_model(draft.labelled_only, plan, store, plan.labelled_only)
        if student := plan.student:
            _write_model(draft.student, replace(plan, job=student.job), store, student.model)
        _write_samples(draft.samples, plan.data.target)
        write_report(draft.report, plan, store, result, origin_of(folder, owner))
        if result["scores"]:
            write_scores_csv(draft.scores, result)
        write_json(draft.result, result)
        require_lease(folder.lease)
        _publish(draft, folder)
    if not chosen:
        folder.choices.unlink(missing_ok=True)  # They are an earlier job's, and are in its `result.json`.
    return result


def _publish(draft: JobFolder, folder: JobFolder) -> None:
    """Moves the outputs into place, and overwrites nothing."""
    places = list(zip(draft.outputs, folder.outputs, strict=True))
    if any(exists(place) and not _is_at(output, place) for output, place in places):
        _set_aside(folder)
    for output, place in places:
        if exists(output) and not exists(place):
            output.rename(place)


def _is_at(output: Path, place: Path) -> bool:
    """Whether an earlier attempt has put this same file or folder in its place."""
    if is_dir(output):
        return all(_is_at(file, place / file.name) for file in output.iterdir())
    return is_file(output) and is_file(place) and filecmp.cmp(output, place, shallow=False)


def _set_aside(folder: JobFolder) -> None:
    """Moves the files that are in the way to `earlier-N`, since they may be another job's or the user's."""
    kept = next(path for number in count(1) if not exists(path := folder.path / f"earlier-{number}"))
    kept.mkdir()
    for path in filter(exists, reversed(folder.outputs)):
        path.rename(kept / path.name)
    logger.warning("The earlier outputs in this folder were moved to %s", kept)


def _write_samples(folder: Path, images: Images) -> None:
    """Copies a few target images as they are, but no mosaics."""
    folder.mkdir()
    small = [index for index, file in enumerate(images.files) if math.prod(file.size) <= 8 * WHOLE_PIXELS]
    for number, place in enumerate(examples(len(small), SAMPLES)):
        [path] = images.paths(small[place])
        (folder / f"{number}{path.suffix}").write_bytes(on_disk(path).read_bytes())


def _write_adapted(path: Path, plan: Plan, store: Store, number: int) -> None:
    models, translation = plan.adaptation.rounds[number], plan.adaptation.translated_target
    if not translation:
        _write_model(path, plan, store, models.target_model)
        return
    translator = translation.translator
    network, width = translator.settings.network, translator.settings.width
    second_path = SecondPath(generator=network, generator_width=width, target_weight=plan.job.dual_weight)
    _write_model(path, plan, store, models.target_model, second_path)
    shutil.copyfile(store.folder(models.source_model.key) / SEGMENTER_FILE, path / SOURCE_SEGMENTER_FILE)
    shutil.copyfile(store.folder(translator.key) / generator_file("target_to_source"), path / GENERATOR_FILE)


def _write_model(
    path: Path, plan: Plan, store: Store, model: TrainSegmenter, second_path: SecondPath | None = None
) -> None:
    job, architecture = plan.job, model.architecture
    description = Description(
        name=job.name,
        classes=job.classes,
        backbone=architecture.backbone,
        head=architecture.head,
        head_width=architecture.head_width,
        early_stride=architecture.early_stride,
        attention_window=architecture.attention_window,
        size=job.size,
        stretch=job.stretch,
        largest_image=max((file.size for file in plan.data.target.files), key=math.prod),
        white_level=plan.data.target.white_level,
        window=plan.data.target.window,
        bands=plan.data.target.bands,
        float_samples=plan.data.float_samples,
        binary_masks=plan.data.binary_masks,
        dual=second_path,
    )
    with replacing(path) as draft:
        write_description(draft, description)
        shutil.copyfile(store.folder(model.key) / SEGMENTER_FILE, draft / SEGMENTER_FILE)
