"""The commands that use a trained model."""

import gc
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dpl_core.disk import is_dir
from dpl_core.errors import InputError
from service.cli.options import AsJson, Device, Dual, ModelFolder, Overrides, Scale
from service.cli.terminal import Document, file_progress, print_table, report, say

if TYPE_CHECKING:
    from dpl_core.model.load import Model


def predict(
    model: ModelFolder,
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="An image, a folder or a quoted glob.")],
    out: Annotated[Path, typer.Option(help="Where the masks go: 8-bit PNGs of class indexes.")],
    overlays: Annotated[Path | None, typer.Option(help="Also write coloured pictures here.")] = None,
    dual: Dual = False,
    scale: Scale = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Segment images with a model."""
    loaded = _load(model, device)
    from dpl_core.model.predict import predict_folder

    with file_progress() as show:
        progress = partial(show, "Predicting")
        outcome = predict_folder(
            loaded, images, out, overlays=overlays, dual=dual, scale=scale, progress=progress
        )
    report(outcome, as_json, _show_predicted)
    if outcome["problems"]:
        raise typer.Exit(2)


def evaluate(
    model: ModelFolder,
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB]", help="Score on this job's `test` block.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Or on these images: a folder or a quoted glob.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Their masks.")] = None,
    overrides: Overrides = None,
    dual: Dual = False,
    scale: Scale = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled data. Without a job, --set takes a data block's keys: table=FILE."""
    loaded, score_classes = _load(model, device), None
    from dpl_core.model.predict import evaluate_model
    from dpl_core.spec.data import LabelledData
    from dpl_core.spec.documents import parse_overrides, read_job, validate, with_absolute_paths

    if job is None:
        paths = {key: str(path) for key, path in {"images": images, "labels": labels}.items() if path}
        block = with_absolute_paths({"test": paths | parse_overrides(overrides or [])}, Path.cwd())["test"]
        data = validate(LabelledData, block)
    else:
        resolved = read_job(job, overrides or [])
        if images or labels or resolved.test is None:
            raise InputError("give either a job that has a 'test' block, or --images and --labels")
        if not loaded.description.has_classes(resolved.classes):
            raise InputError(
                f"classes: the job's differ from the model's, which are {', '.join(loaded.classes)}"
            )
        data, score_classes = resolved.test, resolved.score_classes
    with file_progress() as show:
        scores = evaluate_model(
            loaded,
            data,
            dual=dual,
            scale=scale,
            score_classes=score_classes,
            progress=partial(show, "Scoring"),
        )
    report(scores, as_json, _show_scores)


def export(
    model: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    int8: Annotated[bool, typer.Option("--int8", help="8-bit weights, for ONNX Runtime on a CPU.")] = False,
    images: Annotated[
        Path | None, typer.Option(help="Check the graph on these images.", show_default="the job's samples/")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a model as one ONNX graph, from RGB pixels to class indexes."""
    if out.suffix.lower() != ".onnx" or is_dir(out):
        raise InputError(f"--out: {out} should be a file that ends in .onnx")

    loaded = _load(model, "cpu")
    from dpl_core.model.export import export_onnx

    agreement = export_onnx(loaded, out, int8=int8, images=images)
    outcome = {"out": str(out), "bytes": out.stat().st_size, "input": loaded.description.input_type}
    report(outcome | {"classes": loaded.classes, "agreement": agreement._asdict()}, as_json, _show_exported)


def import_(
    checkpoint: Annotated[
        Path, typer.Argument(metavar="CHECKPOINT", help="A segmenter's .pth file: M_T, under DPL.")
    ],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    branches: Annotated[
        int | None, typer.Option(help="DeepLab's trained branches: 2 for BDL's released models, else 4.")
    ] = None,
    source_path: Annotated[Path | None, typer.Option(help="M_S's file, for `predict --dual`.")] = None,
    generator: Annotated[
        Path | None, typer.Option(help="The *_net_G_B.pth file, for `predict --dual`.")
    ] = None,
    dual_weight: Annotated[float, typer.Option(min=0, max=1, help="M_T's share in `predict --dual`.")] = 0.5,
    as_json: AsJson = False,
) -> None:
    """Convert a checkpoint of the authors of DPL or BDL to a model folder."""
    if branches not in (None, 2, 4):
        raise InputError("--branches: give 2 or 4")
    if bool(source_path) != bool(generator):
        raise InputError("a second path needs both --source-path and --generator")
    if generator and generator.stem.endswith("G_A"):
        raise InputError(f"--generator: {generator} translates source to target; give the G_B file beside it")

    from dpl_core.model.importing import import_model

    second_path = (source_path, generator) if source_path and generator else None
    report(import_model(checkpoint, out, branches, second_path, dual_weight), as_json, _show_imported)


def _load(model: Path, device: str) -> "Model":
    """Loads a model folder, or the model of `job:ID`."""
    gc.disable()  # It would scan torch's objects over and over, which is a fifth of the imports' time.
    try:
        from dpl_core.model.load import load_model
        from dpl_core.training.allocator import keep_freed_memory
        from service.job_models import model_folder
        from service.settings import read_settings
    finally:
        gc.enable()
    keep_freed_memory()
    return load_model(model_folder(model, read_settings()), device)


def _show_exported(outcome: Document) -> None:
    agreement, graph = (
        outcome["agreement"],
        f"`images` {outcome['input']} [N, H, W, 3] RGB in, `labels` uint8 [N, H, W] out",
    )
    say(f"Wrote {outcome['out']} ({outcome['bytes'] / 1e6:.1f} MB): {graph}")
    checked_on = f"{agreement['images']} image(s)" if agreement["images"] else "a generated image"
    figures = f"{agreement['pixels']:.2f}% of the pixels, or {agreement['miou']:.1f} mIoU"
    say(f"On {checked_on} it agrees with the model on {figures}.")
    if not agreement["images"]:
        say("There is no samples/ beside the model. To check it on real images, give --images.")


def _show_imported(outcome: Document) -> None:
    for file in outcome["files"]:
        say(f"{file['file']}: {file['used']} tensors used")
        for reason, count in Counter(file["left_out"].values()).items():
            say(f"  {count} left out: {reason}")
    model = outcome["model"]
    say(f"Wrote {outcome['out']}: {model['head']} on {model['backbone']}, with the 19 Cityscapes classes")


def _show_predicted(outcome: Document) -> None:
    for problem in outcome["problems"]:
        say(f"Problem: {problem}", stderr=True)
    say(f"Wrote {outcome['images']:,} mask(s) to {outcome['out']}")
    say("Pixel values: " + "; ".join(f"{index} {name}" for index, name in enumerate(outcome["classes"])))


def _show_scores(scores: Document) -> None:
    classes = len(scores["scored_classes"])
    print_table(["Class", "IoU"], ([name, f"{iou:.1f}"] for name, iou in scores["iou"].items()))
    for note in (*scores["notes"], *(f"left out {skipped}" for skipped in scores["skipped"])):
        say(f"Note: {note}")
    say(f"\nmIoU {scores['miou']:.1f}, over {classes} classes and {scores['images']:,} images")
