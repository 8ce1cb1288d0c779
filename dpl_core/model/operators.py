"""Spells some of torch's operators in the ways that ONNX Runtime runs fastest."""

import math
from typing import Any

import torch
from onnx.defs import OpSchema
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_gelu, aten_scaled_dot_product_attention
from onnxscript.values import Op, Opset

RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators.

# The exporter needs an operator's schema, and knows only the standard ones.
_SCHEMA = OpSchema(
    "MultiHeadAttention",
    RUNTIME_DOMAIN,
    1,
    inputs=[OpSchema.FormalParameter(name, "T") for name in ("query", "key", "value")],
    outputs=[OpSchema.FormalParameter("output", "T")],
    type_constraints=[("T", ["tensor(float)"], "")],
    attributes=[OpSchema.Attribute("num_heads", OpSchema.AttrType.INT)],
)
_MULTI_HEAD_ATTENTION = Op(Opset(RUNTIME_DOMAIN, 1), _SCHEMA.name, _SCHEMA)


def translations(*, for_onnx_runtime: bool) -> dict[Any, Any]:
    """Returns the exporter's table. Only a graph for ONNX Runtime gets operators that others lack."""
    table: dict[Any, Any] = {torch.ops.aten.gelu.default: _gelu}
    if for_onnx_runtime:
        table[torch.ops.aten.scaled_dot_product_attention.default] = _fused_attention
    return table


def _gelu(values: Any, approximate: str = "none") -> Any:
    """Spells GELU in the order that ONNX Runtime fuses into one kernel. The exporter's own stays five."""
    if approximate != "none":
        return aten_gelu(values, approximate)
    return op.Mul(op.Mul(values, op.Add(op.Erf(op.Div(values, math.sqrt(2))), 1.0)), 0.5)


def _fused_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Attends over [N, heads, tokens, D] by ONNX Runtime's kernel, which keeps the scores in the cache."""
    if attn_mask is not None or is_causal or scale or enable_gqa:
        return aten_scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
        )
    heads, by_token = query.shape[1], [0, 2, 1, 3]
    joined = (op.Reshape(op.Transpose(each, perm=by_token), [0, 0, -1]) for each in (query, key, value))
    attended = _MULTI_HEAD_ATTENTION(*joined, num_heads=heads)
    return op.Transpose(op.Reshape(attended, [0, 0, heads, -1]), perm=by_token)
