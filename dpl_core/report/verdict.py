"""Says in one sentence whether adaptation helped."""

from collections.abc import Iterator
from typing import Any

from dpl_core.plan.compile import Plan
from dpl_core.report.selection import Selection

BASELINES = {
    "source_only": "the source-only model",
    "source_only_long": "the source-only control",
}


def caveats(plan: Plan, selection: Selection) -> Iterator[str]:
    """Yields what a reader must know before the verdict."""
    test, source = plan.data.test, {file.digest for file in plan.data.source.images.files}
    if test and test.images.files[0].digest in source:
        yield "The test images are all source images, so these scores say nothing about new images."
    if plan.job.preset == "smoke":
        yield "This was a smoke run, which proves the set-up; its scores mean nothing."
    elif sign := selection.collapse:
        yield f"Adaptation collapsed ({sign}), so the model of round {selection.round} is delivered."


def verdict(scores: dict[str, Any], gains: dict[str, Any]) -> str:
    """Compares with the better source-only model. A gain is clear only if it is clear over both."""
    if not scores:
        return "Accuracy on the target images is unknown, because the job had no test labels."
    rival = min(gains, key=lambda name: gains[name]["miou"])
    gain, low, high = (gains[rival][part] for part in ("miou", "low", "high"))
    figures = (
        f"{scores['adapted']['miou']:.1f} mIoU against {scores[rival]['miou']:.1f} for {BASELINES[rival]}"
    )
    both = len(gains) > 1
    over = ""
    if gain > 0:
        outcome = f"beat {'both source-only models' if both else 'the source-only model'}"
        doubtful = [name for name, each in gains.items() if low is None or each["low"] <= 0]
        clear = not doubtful
        if doubtful and rival not in doubtful:
            low, high = gains[doubtful[0]]["low"], gains[doubtful[0]]["high"]
            over = f" over {BASELINES[doubtful[0]]}"
    else:
        outcome = f"did not beat {'the better source-only model' if both else 'the source-only model'}"
        clear = high is not None and high < 0
    if low is None:
        noise = "but one test image cannot tell that from noise"
    else:
        chance = "is unlikely to be" if clear else "could be"
        interval = f"95% interval {low:+.1f} to {high:+.1f}{over}"
        noise = f"which {chance} noise from the choice of test images ({interval})"
    return f"Adaptation {outcome}: {figures}, a difference of {gain:+.1f} points, {noise}."
