"""Exports a model as one ONNX graph, from RGB images to class indexes."""

import io
import json
import logging
import math
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_gelu

from dpl_core.data.formats.images import MIN_SIDE
from dpl_core.data.formats.intensity import FULL_SCALE, Scaling
from dpl_core.data.formats.listing import Listing
from dpl_core.data.pictures import examples
from dpl_core.errors import WorkError
from dpl_core.method.metrics import confusion_matrix, mean_iou, overlaps
from dpl_core.model.load import Model
from dpl_core.model.predict import images_to_predict
from dpl_core.model.quantise import quantise
from dpl_core.store.files import replacing
from dpl_core.store.folders import JobFolder
from dpl_core.store.models import Description

OPSET = 18  # This is the first opset whose Resize antialiases.
# A graph that agrees with its model on a lower percentage of pixels is broken. The key is whether it is int8.
LEAST_ON_IMAGES, LEAST_ON_NOISE = {False: 98, True: 90}, {False: 90, True: 70}
MOST_IMAGES = 20
NOISE_SIZE = (517, 301)


class Agreement(NamedTuple):
    """How closely an exported graph follows its model, in percent."""

    images: int  # The number of real images compared. 0 means that a generated one stood in for them.
    pixels: float
    miou: float  # With the model's masks as the truth.


def export_onnx(model: Model, path: Path, *, int8: bool = False, images: Path | None = None) -> Agreement:
    """Checks the graph on `images`, by default the samples that the job left beside the model's folder."""
    model = replace(model, precision=torch.float32)
    samples = JobFolder(model.folder.absolute().parent).samples
    listing = (
        images_to_predict(images or samples) if images or any(samples.glob("*")) else Listing(samples, [])
    )
    network = _network(model)
    if int8:
        quantise(network)
    before, after = (
        _parse(text, network) for text in (_preprocessing(model.description, model.scaling), _POSTPROCESSING)
    )
    graph = onnx.compose.merge_models(before, network, io_map=[("resized", "unit_images")])
    graph = onnx.compose.merge_models(
        graph, after, io_map=[("logits", "scores"), ("own_size", "output_size")]
    )
    onnx.helper.set_model_props(graph, {"classes": json.dumps(model.classes, ensure_ascii=False)})
    graph.doc_string = "RGB images [N, H, W, 3] to class indexes [N, H, W]; the names are in `classes`."
    with replacing(path) as draft:
        onnx.save(graph, draft, format="protobuf")
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        # Tracing can fix the example's size in a graph, so an odd size is tried as well as the real ones.
        noise = _agreement(_for_arrays(model, largest_image=NOISE_SIZE), session, [_noise(model)])
        agreement = noise._replace(images=0)
        if names := [listing.names[index] for index in examples(len(listing.names), MOST_IMAGES)]:
            agreement = _agreement(
                _for_arrays(model), session, (model.read(listing.folder / name) for name in names)
            )
        for found, least in (
            (noise, LEAST_ON_NOISE),
            (agreement, LEAST_ON_IMAGES if names else LEAST_ON_NOISE),
        ):
            if found.pixels < least[int8]:
                figure, remedy = f"{found.pixels:.1f}% of the pixels", "; export it without --int8" * int8
                raise WorkError(f"the exported graph agrees with the model on only {figure}{remedy}")
    return agreement


def _network(model: Model) -> onnx.ModelProto:
    width, height = model.description.attention_window or (0, 0)  # The example must need several windows.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    free = torch.export.Dim.DYNAMIC
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            model.segmenter,
            (torch.zeros(2, 3, 163 + height, 227 + width),),
            input_names=["unit_images"],
            output_names=["logits"],
            dynamic_shapes=({0: free, 2: free, 3: free},),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.gelu.default: _gelu},
        )
    assert program
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the exporting machine.
    return network


def _gelu(values: Any, approximate: str = "none") -> Any:
    """Spells GELU in the order that ONNX Runtime fuses into one kernel. The exporter's own stays five."""
    if approximate != "none":
        return aten_gelu(values, approximate)
    return op.Mul(op.Mul(values, op.Add(op.Erf(op.Div(values, math.sqrt(2))), 1.0)), 0.5)


def _parse(graph: str, like: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: {like.ir_version}, opset_import: ["" : {OPSET}]>\n{graph}')


def _preprocessing(description: Description, scaling: Scaling) -> str:
    """Repeats `Scaling.apply`, `working_size`, `resize_image` and `to_unit_range` in ONNX's text syntax."""
    if description.size and description.stretch:
        width, height = description.size
        scale = f"""
            wanted = Constant<value = double[2] {{{height}, {width}}}>()
            scale = Div(wanted, sides)"""
    elif description.size:
        scale = f"""
            budget = Constant<value = double {{{math.prod(description.size)}}}>()
            area = ReduceProd(sides)
            ratio = Div(budget, area)
            scale = Sqrt(ratio)"""
    else:
        scale = "scale = Constant<value = double {1}>()"
    black, white = scaling.limits
    gain = FULL_SCALE / (white - black) if scaling.window else 1
    return f"""
        preprocessing ({description.input_type.removesuffix("32")}[N, H, W, 3] images)
            => (float[N, 3, h, w] resized, int64[2] own_size) {{
            own_size = Shape<start = 1, end = 3>(images)
            sides = Cast<to = 11>(own_size)
            {scale}
            half = Constant<value = double {{0.5}}>()
            shortest = Constant<value = int64 {{{MIN_SIDE}}}>()
            white = Constant<value = float {{{description.white_level or 255}}}>()
            scaled = Mul(sides, scale)
            nudged = Add(scaled, half)
            rounded = Cast<to = 7>(nudged)
            working_size = Max(rounded, shortest)
            black = Constant<value = float {{{black:.9e}}}>()
            gain = Constant<value = float {{{gain:.9e}}}>()
            zero = Constant<value = float {{0}}>()
            ceiling = Constant<value = float {{{scaling.ceiling}}}>()
            samples = Cast<to = 1>(images)
            missing = IsNaN(samples)
            filled = Where(missing, black, samples)
            lifted = Sub(filled, black)
            stretched = Mul(lifted, gain)
            floats = Clip(stretched, zero, ceiling)
            planes = Transpose<perm = [0, 3, 1, 2]>(floats)
            leading = Shape<end = 2>(planes)
            working_shape = Concat<axis = 0>(leading, working_size)
            smooth = Resize<mode = "linear", antialias = 1>(planes, , , working_shape)
            whole = Round(smooth)
            resized = Div(whole, white)
        }}"""


_POSTPROCESSING = """
    postprocessing (float[N, C, a, b] scores, int64[2] output_size) => (uint8[N, H, W] labels) {
        maps = Shape<end = 2>(scores)
        output_shape = Concat<axis = 0>(maps, output_size)
        upsampled = Resize<mode = "linear">(scores, , , output_shape)
        winners = ArgMax<axis = 1, keepdims = 0>(upsampled)
        labels = Cast<to = 2>(winners)
    }"""


def _agreement(model: Model, session: Any, images: Iterable[np.ndarray]) -> Agreement:
    classes, count = len(model.classes), 0
    confusion = np.zeros((classes, classes + 1), np.int64)
    for image in images:
        [[exported]] = session.run(None, {"images": image[None].astype(model.description.input_type)})
        confusion += confusion_matrix(model.predict(image), exported, classes)
        count += 1
    miou = mean_iou(overlaps(confusion), range(classes))
    return Agreement(count, float(100 * confusion.trace() / confusion.sum()), float(miou))


def _noise(model: Model) -> np.ndarray:
    """Returns blurred noise in the model's range. Far more of its pixels are near a tie than of a photo's."""
    description = model.description
    black, white = model.scaling.limits if description.white_level else (0, 255)
    noise = torch.rand(1, 3, 6, 9, generator=torch.Generator().manual_seed(0))
    smooth = (
        torch.nn.functional.interpolate(noise, NOISE_SIZE[::-1], mode="bilinear")[0].permute(1, 2, 0).numpy()
    )
    image = black + smooth * (white - black)
    return (image if description.float_samples else image.clip(0, FULL_SCALE)).astype(description.input_type)


def _for_arrays(model: Model, **changes: Any) -> Model:
    """Returns a model that, like the graph, is given the chosen bands. `changes` alter its description."""
    return replace(model, description=model.description.model_copy(update={"bands": None, **changes}))
