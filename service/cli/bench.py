"""`dpl bench`, which times the tuned training steps against plain ones."""

import os
from typing import Annotated

import typer

from service.cli.options import AsJson, Overrides
from service.cli.terminal import Document, print_table, report, say


def bench(
    device: Annotated[str, typer.Option(help="auto, cuda or cpu.")] = "auto",
    repeats: Annotated[int, typer.Option(min=1, help="Timings of each side.")] = 3,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Time the tuned steps against plain ones, here.

    --set changes the sizes, such as training.batch=2. The dinov2 step takes only that one.
    """
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler, which counts memory, logs too much.

    from dpl_core.bench.measure import run_bench
    from dpl_core.errors import InputError
    from dpl_core.spec.documents import parse_overrides
    from dpl_core.training.devices import local_device

    if device == "mps":
        raise InputError("--device: the benchmark measures a 'cuda' or 'cpu' device")
    settings = parse_overrides(overrides or [])
    timings = run_bench(
        local_device(device), repeats, settings, lambda part: say(f"Timing: {part}", stderr=True)
    )
    report(timings, as_json, _show)


def _show(timings: Document) -> None:
    def row(name: str, part: Document) -> list[str]:
        plain, tuned = part["plain"], part["tuned"]
        return [
            name,
            part["images"],
            f"{part['speedup']:.2f}x"
            + " ({:.2f} to {:.2f})".format(*part["spread"]) * (timings["repeats"] > 1),
            f"{plain['seconds']:.2f} / {tuned['seconds']:.2f}",
            f"{plain['peak_bytes'] / 1e6:,.0f} / {tuned['peak_bytes'] / 1e6:,.0f}",
            f"{plain['share_of_matrix_rate']:.0%} / {tuned['share_of_matrix_rate']:.0%}",
        ]

    rates = timings["matrix_gflops"]
    say(f"{timings['hardware']}, torch {timings['torch']}. Each pair is plain / tuned.")
    say(f"Matrix GFLOP/s: {rates['plain']:.0f} in float32 / {rates['tuned']:.0f} in {timings['precision']}\n")
    parts = (
        row(name, part) for name, part in timings.items() if isinstance(part, dict) and "speedup" in part
    )
    print_table(["", "Images", "Speed-up", "Seconds", "Peak MB", "Of the matrix rate"], parts)
