"""Exports a model as one ONNX graph, from RGB images to class indexes."""

import io
import json
import logging
import math
import warnings
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import onnx
import torch

from dpl_core.data.formats.images import MIN_SIDE
from dpl_core.data.formats.intensity import FULL_SCALE, Scaling
from dpl_core.data.formats.listing import Listing
from dpl_core.data.pictures import examples
from dpl_core.disk import matching
from dpl_core.model.export_check import Agreement, checked_agreement
from dpl_core.model.load import Model
from dpl_core.model.operators import translations
from dpl_core.model.predict import images_to_predict
from dpl_core.model.quantise import quantise
from dpl_core.store.files import replacing
from dpl_core.store.folders import JobFolder
from dpl_core.store.models import Description

OPSET = 18  # This is the first opset whose Resize antialiases.
MOST_IMAGES = 20


def export_onnx(model: Model, path: Path, *, int8: bool = False, images: Path | None = None) -> Agreement:
    """Checks the graph on `images`, by default the samples that the job left beside the model's folder."""
    model = replace(model, precision=torch.float32)
    samples = JobFolder(model.folder.absolute().parent).samples
    listing = (
        images_to_predict(images or samples) if images or matching(samples, "*") else Listing(samples, [])
    )
    network = _network(model, int8)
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
        chosen = [listing.names[index] for index in examples(len(listing.names), MOST_IMAGES)]
        return checked_agreement(model, draft, [listing.folder / name for name in chosen], int8)


def _network(model: Model, int8: bool) -> onnx.ModelProto:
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
            custom_translation_table=translations(for_onnx_runtime=int8),
        )
    assert program
    network = program.model_proto
    for node in network.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the exporting machine.
    return network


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
