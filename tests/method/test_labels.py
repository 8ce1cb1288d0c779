import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dpl_core.method.labels import (
    BINS,
    Top1,
    class_thresholds,
    correction_candidates,
    count_confidences,
    fuse,
    packed,
    pseudo_labels,
    top1,
    unpacked,
    with_gaps_filled,
)


def thresholds_of(batches, cap, quantile):
    histogram = torch.zeros(batches[0].shape[-1], BINS, dtype=torch.long)
    for probabilities in batches:
        count_confidences(histogram, top1(probabilities))
    return class_thresholds(histogram, cap, quantile)


@given(seed=st.integers(0, 999), pixels=st.integers(1, 300), quantile=st.floats(0, 1), cap=st.floats(0.3, 1))
def test_thresholds_match_a_sorted_quantile(seed, pixels, quantile, cap):
    probabilities = (3 * torch.randn(3, pixels, 5, generator=torch.Generator().manual_seed(seed))).softmax(-1)
    thresholds = thresholds_of(list(probabilities), cap, quantile)
    flat = probabilities.reshape(-1, 5).numpy()
    for index in range(5):
        won = np.sort(flat[flat.argmax(1) == index, index])
        expected = min(cap, won[min(round(quantile * len(won)), len(won) - 1)]) if len(won) else 0
        assert expected - 1 / BINS - 1e-7 <= thresholds[index] <= expected + 1e-7


@given(bin_number=st.integers(0, BINS - 1), cap=st.floats(0, 1))
def test_a_packed_prediction_passes_the_same_thresholds(bin_number, cap):
    thresholds = torch.tensor([bin_number / BINS, 1]).clamp(max=cap)
    edges = torch.stack([thresholds.nextafter(torch.tensor(side)) for side in (0.0, 1.0)] + [thresholds])
    top = Top1(edges.flatten().repeat(2), torch.arange(2).repeat_interleave(6))
    assert pseudo_labels(unpacked(packed(top, cap)), thresholds).equal(pseudo_labels(top, thresholds))


def test_fusion_can_overrule_the_target_path():
    target_path, source_path = torch.tensor([[0.6, 0.4]]), torch.tensor([[0.1, 0.9]])
    assert fuse([target_path, source_path], [0.5, 0.5])[0].tolist() == pytest.approx([0.35, 0.65])
    assert fuse([target_path, source_path], [0.9, 0.1])[0].tolist() == pytest.approx([0.55, 0.45])
    assert target_path[0].tolist() == pytest.approx([0.6, 0.4])


def test_pseudo_labels_keep_a_pixel_exactly_at_its_threshold():
    probabilities = torch.tensor([[0.75, 0.25], [0.7, 0.3], [0.4, 0.6], [0.45, 0.55]])
    assert pseudo_labels(top1(probabilities), torch.tensor([0.75, 0.6])).tolist() == [0, 255, 1, 255]


@pytest.mark.parametrize(
    ("probabilities", "label", "fill_ignored", "expected"),
    [
        ([0.1, 0.8, 0.1], 0, False, 1),  # Confident, and far ahead.
        ([0.375, 0.625, 0.0], 0, False, 0),  # Confident, but ahead by less than the margin.
        ([0.1, 0.1, 0.8], 0, False, 0),  # Far ahead, but below its class's threshold.
        ([0.1, 0.8, 0.1], 255, False, 255),
        ([0.1, 0.8, 0.1], 255, True, 1),
        ([0.39, 0.61, 0.0], 255, True, 1),  # An ignored pixel's own probability counts as 0.
        ([0.3, 0.4, 0.3], 255, True, 255),
    ],
)
def test_label_correction_worked_examples(probabilities, label, fill_ignored, expected):
    labels, thresholds = torch.tensor([label], dtype=torch.uint8), torch.tensor([0.5, 0.6, 0.9])
    probabilities = torch.tensor([probabilities])
    top = correction_candidates(top1(probabilities), probabilities, labels, 0.3, fill_ignored)
    assert pseudo_labels(unpacked(packed(top, 0.9)), thresholds, labels) == expected


def test_a_narrow_gap_takes_its_predicted_class_and_a_wide_one_stays_ignored():
    predicted = np.uint8([[0] * 6 + [1] * 14] * 9)
    labels = predicted.copy()
    labels[:, 4:8] = labels[:, 12:17] = 255
    filled = with_gaps_filled(labels, predicted, radius=2)
    assert filled.tolist() == [[0] * 6 + [1] * 6 + [255] * 5 + [1] * 3] * 9
