"""Lays out the report's charts. Positions are percentages, which the template draws."""

import math
from typing import Any

from dpl_core.report.scores import Result

TICKS = 4
TICK_STEPS = (1, 2, 5, 10, 20, 25)


def gain_chart(result: Result) -> dict[str, Any] | None:
    """Returns a bar for each class: its gain over the best baseline, from an axis at `zero`."""
    scores, gains = result["scores"], result["gains"]
    if not gains:
        return None
    rival = min(gains, key=lambda name: gains[name]["miou"])
    by_class = {name: iou - scores[rival]["iou"][name] for name, iou in scores["adapted"]["iou"].items()}
    low, high = min(0, *by_class.values()), max(0, *by_class.values())
    scale = 100 / max(1, high - low)
    bars = [
        {"name": name, "gain": gain, "left": (min(0, gain) - low) * scale, "width": abs(gain) * scale}
        for name, gain in sorted(by_class.items(), key=lambda entry: -entry[1])
    ]
    return {"rival": rival, "zero": -low * scale, "bars": bars}


def rounds_chart(result: Result) -> dict[str, Any] | None:
    """Returns a line for each mIoU that the rounds have, and a level for each baseline."""
    rounds = result["rounds"]
    names = [name for name in ("target_path", "source_path", "validation") if name in rounds[-1]]
    if len(rounds) < 2 or not names:
        return None
    lines = {name: [entry[name]["miou"] for entry in rounds] for name in names}
    levels = {name: result["scores"][name]["miou"] for name in result["gains"] if name != "source_only"}
    values = [*levels.values(), *(value for line in lines.values() for value in line)]
    step = next(each for each in TICK_STEPS if max(values) <= (min(values) // each + TICKS) * each)
    low = math.floor(min(values) / step) * step

    def down(value: float) -> float:
        return round(100 - 100 * (value - low) / (TICKS * step), 2)

    across = [round(100 * number / (len(rounds) - 1), 2) for number in range(len(rounds))]
    return {
        "across": across,
        "ticks": {value: down(value) for value in range(low, low + TICKS * step + 1, step)},
        "lines": {name: list(zip(across, map(down, line), strict=True)) for name, line in lines.items()},
        "levels": {name: down(value) for name, value in levels.items()},
    }
