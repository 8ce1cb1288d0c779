"""Times each piece of work in the product and in the plain baseline."""

import tempfile
import time
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from dpl_core.bench.pairs import Pair, Workbench
from dpl_core.spec.documents import Document
from dpl_core.training.devices import cudnn_benchmark, device_name, training_precision

PARTS = ("segmenter", "translator", "dinov2", "labelling", "translation")
SIDES = ("plain", "tuned")


def run_bench(
    device: torch.device, repeats: int, settings: Document, announce: Callable[[str], None]
) -> Document:
    precision = training_precision(device)
    rates = {each: matrix_rate(device, each) for each in {torch.float32, precision}}
    report: Document = {
        "hardware": device_name(device),
        "precision": str(precision).removeprefix("torch."),
        "torch": torch.__version__,
        "repeats": repeats,
        "matrix_gflops": {"plain": rates[torch.float32] / 1e9, "tuned": rates[precision] / 1e9},
    }
    with tempfile.TemporaryDirectory() as scratch, cudnn_benchmark():
        workbench = Workbench.build(Path(scratch), device, settings)
        for part in PARTS:
            announce(part)
            tuned_rate = rates[torch.float32 if part == "translation" else precision]
            side_rates = {"plain": rates[torch.float32], "tuned": tuned_rate}
            report[part] = _compare(getattr(workbench, part)(), device, repeats, side_rates)
    return report


def matrix_rate(device: torch.device, precision: torch.dtype) -> float:
    """Returns the operations a second of the fastest of several large matrix products.

    Some run as convolutions, which use another library that is far quicker on some CPUs.
    """
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.rand(side, side, device=device, dtype=precision)
    maps = torch.rand(side // 256, 64, 64, 256, device=device, dtype=precision).permute(0, 3, 1, 2)
    kernel = torch.rand(512, 3, 3, 256, device=device, dtype=precision).permute(0, 3, 1, 2)
    products = {
        2 * side**3: lambda: matrix @ matrix,
        2 * kernel.numel() * maps[:, 0].numel(): lambda: F.conv2d(maps, kernel, padding=1),
    }
    return max(count / _seconds(work, device) for count, work in products.items() for _ in range(6))


def _compare(pair: Pair, device: torch.device, repeats: int, rates: dict[str, float]) -> Document:
    """The first, untimed run of each side counts its operations and memory, and warms it up."""
    for side in SIDES if device.type == "cuda" else ():  # cuDNN's search for kernels takes memory of its own.
        getattr(pair, side)()
    with FlopCounterMode(display=False) as counter:
        memory = {"plain": _peak_bytes(pair.plain, device)}
    memory["tuned"] = _peak_bytes(pair.tuned, device)
    seconds: dict[str, list[float]] = {side: [] for side in SIDES}
    for repeat in range(repeats):
        for side in SIDES[:: -1 if repeat % 2 else 1]:
            seconds[side].append(_seconds(getattr(pair, side), device))
    ratios = [slow / quick for slow, quick in zip(seconds["plain"], seconds["tuned"], strict=True)]
    operations = counter.get_total_flops()
    sides = {
        side: {
            "seconds": median(seconds[side]),
            "peak_bytes": memory[side],
            "share_of_matrix_rate": operations / median(seconds[side]) / rates[side],
        }
        for side in SIDES
    }
    spread = [min(ratios), max(ratios)]
    return {
        "images": pair.what,
        "speedup": median(ratios),
        "spread": spread,
        "gflop": operations / 1e9,
        **sides,
    }


def _seconds(work: Callable[[], Any], device: torch.device) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    started = now()
    work()
    return now() - started


def _peak_bytes(work: Callable[[], Any], device: torch.device) -> int:
    """Returns the peak memory of the tensors that `work` allocates."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = sorted(profiler.events(), key=lambda event: event.time_range.end)
    return max(accumulate(event.self_cpu_memory_usage for event in events))
