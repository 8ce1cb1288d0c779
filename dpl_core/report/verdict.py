"""Says briefly whether adaptation helped."""

from collections.abc import Iterator
from typing import Any

from dpl_core.plan.compile import Plan
from dpl_core.report.selection import Selection

BASELINES = {
    "source_only": "the source-only model",
    "source_only_long": "the source-only control",
    "labelled_only": "those labels alone",
}


def caveats(plan: Plan, selection: Selection, before_labels: float | None) -> Iterator[str]:
    """Yields what a reader must know first. `before_labels` is the test mIoU before `labelled_target`."""
    test, source, sign = plan.data.test, plan.data.source.images.digests, selection.collapse
    if test and test.images.files[0].digest in source:
        yield "The test images are all source images, so these scores say nothing about new images."
    if plan.job.preset == "smoke":
        yield "This was a smoke run, which proves the set-up; its scores mean nothing."
    elif selection.by == "fallback":
        yield f"Adaptation collapsed ({sign}), so the model of round {selection.round} is delivered."
    elif sign:
        yield f"Adaptation collapsed ({sign}), so the job went on from round {plan.start_round}."
    if labels := plan.data.labelled_target:
        images = f"{len(labels.files):,} labelled target image{'s' * (len(labels.files) > 1)}"
        if not plan.adaptation.rounds[selection.round].target_model.supervision:
            yield f"The validation labels chose a round that had not yet learnt from the {images}."
        elif before_labels is None:
            yield f"The model learnt from {images}."
        else:
            yield f"The model learnt from {images}, before which it had {before_labels:.1f} mIoU."


def verdict(scores: dict[str, Any], gains: dict[str, Any]) -> str:
    """Compares with the best baseline. A gain is clear only if it is clear over all of them."""
    if not scores:
        return "Accuracy on the target images is unknown, because the job had no test labels."
    rival = min(gains, key=lambda name: gains[name]["miou"])
    gain, low, high = (gains[rival][part] for part in ("miou", "low", "high"))
    figures = (
        f"{scores['adapted']['miou']:.1f} mIoU against {scores[rival]['miou']:.1f} for {BASELINES[rival]}"
    )
    if "labelled_only" in gains:
        every, best = "every baseline", "the best baseline"
    elif len(gains) > 1:
        every, best = "both source-only models", "the better source-only model"
    else:
        every = best = BASELINES[rival]
    outcome = f"beat {every}" if gain > 0 else f"did not beat {best}"
    sentence = f"Adaptation {outcome}: {figures}, a difference of {gain:+.1f} points"
    if low is None:
        sentence += ", but one test image cannot tell that from noise."
    elif low <= 0 <= high:
        sentence += f", which could be {_noise(gains[rival])}."
    elif gain > 0 and (doubtful := [name for name, each in gains.items() if each["low"] <= 0]):
        other = gains[doubtful[0]]
        sentence += f". Its {other['miou']:+.1f} over {BASELINES[doubtful[0]]} could be {_noise(other)}."
    else:
        sentence += f", which is unlikely to be {_noise(gains[rival])}."
    if "labelled_only" in scores and rival != "labelled_only":
        return f"{sentence} Those labels alone give {scores['labelled_only']['miou']:.1f}."
    return sentence


def _noise(gain: dict[str, float]) -> str:
    return f"noise from the choice of test images (95% interval {gain['low']:+.1f} to {gain['high']:+.1f})"
