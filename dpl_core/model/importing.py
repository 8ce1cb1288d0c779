"""Converts the checkpoints that the papers' authors released into a model folder."""

from pathlib import Path
from typing import Any

from dpl_core.disk import exists, is_dir
from dpl_core.errors import InputError
from dpl_core.model.released import (
    DEEPLAB,
    GENERATOR_WIDTH,
    architecture_of,
    convert_generator,
    convert_segmenter,
    read_checkpoint,
)
from dpl_core.networks.weights import save_weights
from dpl_core.spec.cityscapes import CLASSES
from dpl_core.store.files import replacing
from dpl_core.store.models import (
    GENERATOR_FILE,
    SEGMENTER_FILE,
    SOURCE_SEGMENTER_FILE,
    Description,
    SecondPath,
    write_description,
)


def import_model(
    target_path: Path,
    out: Path,
    branches: int | None,
    second_path: tuple[Path, Path] | None,
    dual_weight: float,
) -> dict[str, Any]:
    """Writes the model folder. `second_path` is the source path's segmenter and its generator (T to S)."""
    if exists(out) and (not is_dir(out) or any(out.iterdir())):
        raise InputError(f"--out: {out} exists; choose a new folder")
    checkpoint = read_checkpoint(target_path)
    architecture = architecture_of(checkpoint)
    parts = {SEGMENTER_FILE: (target_path, convert_segmenter(checkpoint, branches))}
    if second_path:
        source, generator = map(read_checkpoint, second_path)
        if architecture_of(source) != architecture or source.origin == "bdl-init":
            raise InputError(f"--source-path: {source.path} is not the same kind of model as {target_path}")
        parts[SOURCE_SEGMENTER_FILE] = source.path, convert_segmenter(source, branches)
        parts[GENERATOR_FILE] = generator.path, convert_generator(generator)
    description = Description(
        name=target_path.stem,
        classes=CLASSES,
        backbone=architecture.backbone,
        head=architecture.head,
        head_width=architecture.head_width,
        head_trained=not (architecture == DEEPLAB and checkpoint.origin == "bdl-init"),
        early_stride=architecture.early_stride,
        size=(1024, 512),
        stretch=True,
        white_level=None,
        dual=SecondPath(generator="cyclegan", generator_width=GENERATOR_WIDTH, target_weight=dual_weight)
        if second_path
        else None,
    )
    with replacing(out.resolve()) as draft:
        write_description(draft, description)
        for name, (_, converted) in parts.items():
            save_weights(converted.network, draft / name)
    files = [
        {"file": str(path), "used": each.used, "left_out": each.left_out} for path, each in parts.values()
    ]
    return {"out": str(out), "model": description.model_dump(), "files": files}
