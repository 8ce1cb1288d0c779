import math

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from dpl_core.method import losses


def test_segmentation_loss_is_the_log_loss_of_the_labelled_pixels():
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(2, 4, 5, 6)), random.integers(4, size=(2, 5, 6))
    labels[0, :3] = 255
    probabilities = (np.exp(logits) / np.exp(logits).sum(1, keepdims=True)).transpose(0, 2, 3, 1)
    expected = log_loss(labels[labels != 255], probabilities[labels != 255])
    assert losses.segmentation_loss(torch.tensor(logits), torch.tensor(labels)) == pytest.approx(expected)


def test_a_batch_of_ignored_pixels_gives_zero_loss_and_zero_gradient():
    logits = torch.randn(1, 3, 4, 4, requires_grad=True)
    loss = losses.segmentation_loss(logits, torch.full((1, 4, 4), 255))
    loss.backward()
    assert loss == 0
    assert (logits.grad == 0).all()


def test_domain_loss_worked_example():
    logits = torch.tensor([math.log(3)])  # The discriminator says "target" with probability 3/4.
    assert losses.domain_loss(logits, losses.TARGET) == pytest.approx(-math.log(3 / 4))
    assert losses.domain_loss(logits, losses.SOURCE) == pytest.approx(-math.log(1 / 4))


def test_translator_losses_worked_examples():
    scores = torch.tensor([0.5, 2.0])
    assert losses.least_squares_loss(scores, losses.REAL) == pytest.approx((0.25 + 1) / 2)
    assert losses.least_squares_loss(scores, losses.FAKE) == pytest.approx((0.25 + 4) / 2)
    assert losses.reconstruction_loss(torch.ones(4), torch.zeros(4)) == 2  # White to black, on [-1, 1].


def test_perceptual_loss_standardises_each_image_and_class():
    first, second = np.random.default_rng(1).normal(3, 5, size=(2, 2, 3, 6, 7))

    def standardised(maps):
        return (maps - maps.mean((2, 3), keepdims=True)) / np.sqrt(maps.var((2, 3), keepdims=True) + 1e-5)

    expected = np.mean((standardised(first) - standardised(second)) ** 2)
    assert losses.perceptual_loss(torch.tensor(first), torch.tensor(second)) == pytest.approx(
        expected, rel=1e-5
    )


def test_class_weights_match_scikit_learns_sample_weights():
    random, weights = np.random.default_rng(0), np.float32([1, 2, 7])
    logits, labels = torch.tensor(random.normal(size=(1, 3, 9, 1))), np.array([0, 1, 2, 2, 1, 0, 0, 0, 255])
    probabilities = logits.softmax(1)[0, :, :-1, 0].T
    expected = log_loss(labels[:-1], probabilities, sample_weight=weights[labels[:-1]])
    loss = losses.segmentation_loss(logits, torch.tensor(labels).view(1, 9, 1), torch.tensor(weights))
    assert loss == pytest.approx(expected)
