"""Gives an ONNX graph 8-bit weights."""

import copy

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dpl_core.model.operators import RUNTIME_DOMAIN

# x86 CPUs without VNNI add pairs of 8-bit products in 16 bits, which larger weights would overflow.
PRODUCT_RANGE, STORED_RANGE = 64, 127
LEAST_VALUES = 4096  # Smaller layers, such as the first and the classifier, matter much and weigh little.

Replacement = tuple[np.ndarray, np.ndarray, list[onnx.NodeProto]]  # A layer's integers, scales and nodes.


def quantise(model: onnx.ModelProto) -> None:
    """Changes the graph in place. Linear layers compute in 8 bits; convolutions only store weights so."""
    graph, nodes = model.graph, []
    weights = {each.name: each for each in graph.initializer if np.prod(each.dims) >= LEAST_VALUES}
    normalised = {node.output[0] for node in graph.node if node.op_type == "LayerNormalization"}
    for node in graph.node:
        if node.op_type not in ("MatMul", "Conv") or node.input[1] not in weights:
            nodes.append(node)
            continue
        weight = weights[node.input[1]]
        linear = _even_linear if node.input[0] in normalised else _linear
        replace = linear if node.op_type == "MatMul" else _convolution
        integers, scales, steps = replace(node, numpy_helper.to_array(weight))
        graph.initializer.extend(
            numpy_helper.from_array(array, f"{node.output[0]}.{name}")
            for name, array in {"integers": integers, "scales": scales}.items()
        )
        nodes += steps
    constants = {"int8.last_axis": np.array([-1]), "int8.least_range": np.float32(1e-6)}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    read = {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]
    nodes = copy.deepcopy(nodes)  # These outlive the graph's list.
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    if RUNTIME_DOMAIN not in {each.domain for each in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))


def _even_linear(node: onnx.NodeProto, weight: np.ndarray) -> Replacement:
    """Quantises all tokens by one scale, which suits those that a layer norm has brought to one size."""
    integers, scales = _rounded(weight, (0,), PRODUCT_RANGE)  # [inputs, outputs]
    return integers, scales.ravel(), [_product(node.output[0], node.input[0], node.output[0])]


def _product(layer: str, tokens: str, output: str) -> onnx.NodeProto:
    inputs = [tokens, f"{layer}.integers", f"{layer}.scales"]
    return helper.make_node("DynamicQuantizeMatMul", inputs, [output], domain=RUNTIME_DOMAIN)


def _linear(node: onnx.NodeProto, weight: np.ndarray) -> Replacement:
    """Divides each token by its own range before it is quantised, and multiplies the product back.

    A few of DINOv2's tokens are a hundred times larger than the rest, which one scale would round to zero.
    """
    integers, scales = _rounded(weight, (0,), PRODUCT_RANGE)  # [inputs, outputs]
    tokens, name = node.input[0], node.output[0]
    steps = [
        helper.make_node("ReduceMax", [tokens, "int8.last_axis"], [f"{name}.high"]),
        helper.make_node("ReduceMin", [tokens, "int8.last_axis"], [f"{name}.low"]),
        helper.make_node("Abs", [f"{name}.low"], [f"{name}.depth"]),
        helper.make_node("Abs", [f"{name}.high"], [f"{name}.height"]),
        helper.make_node("Sum", [f"{name}.height", f"{name}.depth", "int8.least_range"], [f"{name}.range"]),
        helper.make_node("Div", [tokens, f"{name}.range"], [f"{name}.even"]),
        _product(name, f"{name}.even", f"{name}.product"),
        helper.make_node("Mul", [f"{name}.product", f"{name}.range"], [name]),
    ]
    return integers, scales.ravel(), steps


def _convolution(node: onnx.NodeProto, weight: np.ndarray) -> Replacement:
    """The runtime turns the weights back into floats when it loads the graph."""
    name = node.output[0]
    node.input[1] = f"{name}.weight"
    steps = [
        helper.make_node("Cast", [f"{name}.integers"], [f"{name}.floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [f"{name}.floats", f"{name}.scales"], [f"{name}.weight"]),
        node,
    ]
    return *_rounded(weight, (1, 2, 3), STORED_RANGE), steps


def _rounded(weight: np.ndarray, axes: tuple[int, ...], largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 weights, and the scale of each output channel."""
    scales = np.abs(weight).max(axes, keepdims=True).clip(min=1e-12) / np.float32(largest)
    return np.rint(weight / scales).astype(np.int8), scales
