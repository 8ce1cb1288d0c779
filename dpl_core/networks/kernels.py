"""Quicker CPU kernels than those that torch chooses. They change results only by rounding."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dpl_core.networks.segmenter import TransformerSegmenter

QUERIES = 1024  # Attended at once, so that the scores of a large image stay small.


class OneDnnKernels(TorchFunctionMode):
    """Within this context, a transformer whose weights are fixed runs on oneDNN.

    By default torch gives attention and float32 products to MKL, which is half as quick on AMD's processors.
    """

    def __init__(self) -> None:
        super().__init__()
        # Autocast would round every weight anew for each image, which takes an eighth of a small one's time.
        self._rounded = cache(lambda weight, precision: weight.to(precision))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (F.linear, F.scaled_dot_product_attention) and _is_plain(args, kwargs):
            mixed = torch.is_autocast_enabled("cpu")
            if func is F.linear and not mixed:
                return F.linear(args[0].to_mkldnn(), *args[1:]).to_dense()
            if func is F.linear:
                return func(args[0], self._rounded(args[1], torch.get_autocast_dtype("cpu")), *args[2:])
            if mixed:
                return _attention(*args)
        return func(*args, **kwargs)


def quick_encoder(segmenter: TransformerSegmenter, precision: torch.dtype) -> Callable[[Tensor], Tensor]:
    """Returns a frozen backbone's `encode`. Under mixed precision it gives float16, as the cache has."""
    kernels = OneDnnKernels()

    def encode(images: Tensor) -> Tensor:
        with autocast(images.device, precision), kernels:
            return segmenter.encode(images).to(precision if precision == torch.float32 else torch.float16)

    return encode


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    mixed = precision != torch.float32
    return torch.autocast(device.type, precision if mixed else None, enabled=mixed)


def _is_plain(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call is on the CPU, and has no mask, dropout or other option."""
    options = [value for value in (*args[3:], *kwargs.values()) if isinstance(value, Tensor) or value]
    return not options and args[0].is_cpu and torch.backends.mkldnn.is_available()


def _attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attends over [N, heads, tokens, D] one head at a time, so that its scores stay in the cache."""
    scaled = queries * queries.shape[-1] ** -0.5
    parts = [
        (some @ key.T).softmax(-1) @ value
        for query, key, value in zip(*(each.flatten(0, 1) for each in (scaled, keys, values)), strict=True)
        for some in query.split(QUERIES)
    ]
    return torch.cat(parts).view(queries.shape)


def upsample_by_products(maps: Tensor, like: Tensor) -> Tensor:
    """Upsamples bilinearly by two matrix products, whose backward pass is far quicker than torch's own."""
    rows, columns = map(_interpolation, maps.shape[2:], like.shape[2:])
    return rows.T @ (maps.contiguous() @ columns)


@lru_cache(maxsize=16)
def _interpolation(before: int, after: int) -> Tensor:
    """Returns [before, after]: the weight of each input sample in each output sample."""
    return F.interpolate(torch.eye(before)[None], after, mode="linear")[0]
