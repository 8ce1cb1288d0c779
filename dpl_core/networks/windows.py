"""Runs a transformer on overlapping windows, so that it attends over no more tokens than it did in training.

It has no Python branch or loop on the image's size, so one exported graph serves every size.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def encode_in_windows(
    encode: Callable[[Tensor], Tensor], images: Tensor, patch: int, window: tuple[int, int]
) -> Tensor:
    """Returns [N, D, h, w] features of [N, 3, H, W] whole patches: the mean over windows at half stride."""
    count, height, width = images.shape[0], images.shape[2] // patch, images.shape[3] // patch
    rows = _spans(height, max(2, window[1] // patch), images.device)  # [Y, a]
    columns = _spans(width, max(2, window[0] // patch), images.device)  # [X, b]
    (down, tall), (across, wide) = rows.shape, columns.shape
    cut = images.index_select(2, _pixels(rows, patch)).index_select(3, _pixels(columns, patch))
    windows = cut.reshape(count, 3, down, tall * patch, across, wide * patch).permute(0, 2, 4, 1, 3, 5)
    features = encode(windows.reshape(-1, 3, tall * patch, wide * patch))  # [N * Y * X, D, a, b]
    features = features.reshape(count, down, across, -1, tall, wide).permute(0, 3, 1, 4, 2, 5)
    side_by_side = features.reshape(count, -1, down * tall, across * wide)
    return _averaging(rows, height) @ side_by_side @ _averaging(columns, width).T


def _spans(length: int, window: int, device: torch.device) -> Tensor:
    """Returns [windows, tokens]: the tokens of each window along one side. The last ends at the edge."""
    stride, size = window // 2, torch.sym_min(window, length)
    starts = torch.arange((length - size + stride - 1) // stride + 1, device=device) * stride
    return starts.clamp(max=length - size)[:, None] + torch.arange(size, device=device)


def _pixels(spans: Tensor, patch: int) -> Tensor:
    return (spans[..., None] * patch + torch.arange(patch, device=spans.device)).flatten()


def _averaging(spans: Tensor, length: int) -> Tensor:
    """Returns the [length, windows * tokens] matrix that averages each token's copies."""
    copies = (torch.arange(length, device=spans.device)[:, None] == spans.flatten()).float()
    return copies / copies.sum(1, keepdim=True)
