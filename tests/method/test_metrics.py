import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from dpl_core.method.metrics import confusion_matrix, gain_interval, overlaps, score

NAMES = list("abcde")


@given(seed=st.integers(0, 9999), occurring=st.integers(1, 5))
def test_scores_match_scikit_learn(seed, occurring):
    random = np.random.default_rng(seed)
    truth = random.choice([*range(occurring), 255], size=(20, 30)).astype(np.uint8)
    predicted = random.integers(5, size=truth.shape).astype(np.uint8)
    kept = truth[truth != 255], predicted[truth != 255]

    confusion = confusion_matrix(truth, predicted, 5)
    assert (confusion[:, :5] == reference.confusion_matrix(*kept, labels=range(5))).all()
    expected = 100 * reference.jaccard_score(*kept, labels=range(occurring), average=None)
    scores = score(confusion, NAMES, range(5))
    assert scores["iou"] == pytest.approx(dict(zip(NAMES, expected, strict=False)))
    assert scores["miou"] == pytest.approx(expected.mean())


def test_classes_left_out_of_the_mean_still_count_as_false_positives():
    truth, predicted = np.uint8([0, 0, 1, 1]), np.uint8([0, 0, 0, 1])
    assert score(confusion_matrix(truth, predicted, 2), NAMES[:2], [0])["miou"] == pytest.approx(200 / 3)


def per_image(accuracies):
    truth = np.arange(1000, dtype=np.uint8) % 2
    wrong = [np.arange(1000) >= 1000 * accuracy for accuracy in accuracies]
    return np.stack([overlaps(confusion_matrix(truth, truth ^ mistakes, 2)) for mistakes in wrong])


def test_the_bootstrap_is_paired():
    """Images differ far more than the models do, yet a steady small gain is clear."""
    accuracies = np.random.default_rng(0).uniform(0.3, 0.9, 30)
    low, high = gain_interval(per_image(accuracies + 0.01), per_image(accuracies), [0, 1])
    assert 0 < low < high < 1.5


def test_a_gain_that_rests_on_one_image_could_be_noise():
    low, high = gain_interval(per_image([1.0] + [0.695] * 9), per_image([0.7] * 10), [0, 1])
    assert low < 0 < high
