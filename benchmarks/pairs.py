"""Runs one variant of a job on the six domain pairs of docs/results.md, and prints each model's row of mIoU.

It scores on the labels of the target folders, with the features that training has cached. Settings are chosen
on those rows. `--test` scores the test sets as a job does, and is for final figures only.
"""

import argparse
import logging
import random
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dpl_core.data.check.job import JobData, check_job
from dpl_core.data.formats.images import size_of
from dpl_core.data.sets import Labels
from dpl_core.method.metrics import mean_iou, overlaps, total_confusion
from dpl_core.networks.inference import classify
from dpl_core.plan.hardware import Hardware
from dpl_core.plan.stages import Predictor, TrainSegmenter
from dpl_core.report.to_label import images_to_label
from dpl_core.run import JobRun, plan_job, train_here
from dpl_core.spec.documents import merge, parse_document, parse_overrides, resolve_job, with_absolute_paths
from dpl_core.spec.job import Job
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import Stage, with_inputs
from dpl_core.tasks.inputs import load_predictors
from dpl_core.training.devices import local_device
from dpl_core.training.distributed import ProcessGroup
from service.settings import load_settings

PAIRS = ("sim2real", "day2dusk", "blood-cells", "cracks", "crop-weed", "membranes")
SCORED_IMAGES = 100
# `auto` chooses as for one of these, whatever the experiment runs on.
PLANNED_CPU = Hardware("cpu", mixed_precision=True, cores=2, memory_gb=0, workers=1)
PLANNED_GPU = Hardware("cuda", mixed_precision=True, cores=8, memory_gb=24, workers=1)


def read_pair(name: str, folder: Path, overrides: list[str]) -> tuple[Job, JobData]:
    """Reads a pair, with all of its target folder's labels as `labelled_target`."""
    text = Path(__file__).with_name(f"{name}.yaml").read_text().replace(" data/", " ")
    document = with_absolute_paths(parse_document(text.encode()), folder.absolute())
    images = Path(document["target"]["images"])
    labelled = document["test"] | {"images": str(images), "labels": str(images.with_name("labels"))}
    document = merge(document, parse_overrides(overrides))
    return resolve_job(document), check_job(resolve_job(document | {"labelled_target": labelled})).data()


def score_pair(name: str, options: argparse.Namespace, scratch: Path) -> dict[str, float]:
    job, whole = read_pair(name, options.data, options.set)
    group, truth = ProcessGroup(local_device(job.resources.device)), whole.labelled_target
    assert truth

    def planned(labelled: list[int]) -> JobRun:
        given = truth.subset(sorted(labelled))
        # `to_label` leaves out the images that are labelled already, which in `whole` are all.
        in_target = whole.in_target | {"labelled_target": tuple(given.images.digests)}
        data = replace(whole, labelled_target=given if labelled else None, in_target=in_target)
        hardware = PLANNED_GPU if options.gpu else PLANNED_CPU
        folder = JobFolder((options.out or scratch) / name)
        return plan_job(job, data, load_settings().store, folder, lambda: hardware)

    def complete(run: JobRun, wanted: Iterable[Stage]) -> None:
        run.complete(with_inputs(wanted), partial(run.compute, group))

    names, labelled = [file.name for file in truth.images.files], []
    if options.labels >= len(names) or options.random:
        labelled = random.Random(job.seed).sample(range(len(names)), min(options.labels, len(names)))
    elif options.labels:
        run = planned([])
        complete(run, [run.plan.embedding])
        labelled = [names.index(each) for each in images_to_label(run.plan, run.store)[: options.labels]]
    assert len(labelled) == min(options.labels, len(names)), "to_label offers too few images"
    run = planned(labelled)
    if options.test and not options.models:
        result = run.trained(partial(train_here, group)).conclude()
        return {model: each["miou"] for model, each in result["scores"].items()}
    models = {model: stage for model, stage in models_of(run).items() if model in (options.models or [model])}
    complete(run, models.values())
    unseen = [index for index in range(len(names)) if index not in labelled][:SCORED_IMAGES]
    data = replace(whole, labelled_target=truth.subset(unseen)).at_size(run.plan.job)
    scored = data.test if options.test else data.labelled_target
    return {model: miou(run, stage, scored, group) for model, stage in models.items()}


def models_of(run: JobRun) -> dict[str, TrainSegmenter]:
    plan = run.plan
    baselines = {name: stage.subject[0].model for name, stage in plan.baselines.items()}
    *earlier, last = (each.target_model for each in plan.adaptation.rounds)
    rounds = {f"round-{number}": model for number, model in enumerate(earlier) if number}
    return baselines | rounds | {"last": last} | ({"student": plan.student.model} if plan.student else {})


@torch.inference_mode()
def miou(run: JobRun, model: TrainSegmenter, truth: Labels, group: ProcessGroup) -> float:
    student = run.plan.student
    images = (
        replace(truth.images, size=student.job.size) if student and model is student.model else truth.images
    )
    predictions = load_predictors(run.store, (Predictor(model, images),), group.device)
    labelled = enumerate(map(truth.read, range(len(images))))
    masks = ((labels, classify(predictions(index), size_of(labels))) for index, labels in labelled)
    classes = model.architecture.classes
    return float(mean_iou(overlaps(total_confusion(masks, classes)), range(classes)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in dpl run")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=PAIRS)
    parser.add_argument("--labels", type=int, default=0, help="train on this many of to_label")
    parser.add_argument("--random", action="store_true", help="draw those images at random instead")
    parser.add_argument("--gpu", action="store_true", help="take auto's recipe for a GPU, not that for a CPU")
    parser.add_argument("--models", nargs="+", help="train and score only these rows, such as `last`")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--out", type=Path, help="with --test, leave each pair's outputs in this folder")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        columns = [score_pair(name, options, Path(scratch)) for name in options.pairs]
    print(f"{'':18}", *(f"{name:>11}" for name in [*options.pairs, "mean"]))
    for model in columns[0]:
        row = [column[model] for column in columns]
        print(f"{model:18}", *(f"{value:11.1f}" for value in [*row, np.mean(row)]))


if __name__ == "__main__":
    main()
