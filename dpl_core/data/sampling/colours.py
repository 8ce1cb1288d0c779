"""Random changes of colour and sharpness, on float32 [H, W, 3] in [0, 1]."""

import math

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LEAST_VARIANCE = (4 / 255) ** 2  # A grey image has no variance of colour to divide by.


def jitter(random: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    if not strength:
        return image
    brightness, contrast, saturation = map(float, random.uniform(1 - strength, 1 + strength, 3))
    # The three changes are linear, so they fold into one colour matrix and an offset.
    mixing = saturation * np.eye(3) + (1 - saturation) * LUMA
    offset = np.full((3, 1), (1 - contrast) * float(LUMA @ cv2.mean(image)[:3]))
    jittered = cv2.transform(image, brightness * np.hstack([contrast * mixing, offset]))
    return np.clip(jittered, 0, 1, out=jittered)


def distort(random: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    """Applies DACS's strong augmentation: usually a jitter that also turns the hue, and often a blur."""
    if not strength:
        return image
    if random.random() < 0.8:
        shades = cv2.cvtColor(jitter(random, image, strength), cv2.COLOR_RGB2HSV)
        shades[..., 0] = (shades[..., 0] + 360 * random.uniform(-strength, strength)) % 360
        image = cv2.cvtColor(shades, cv2.COLOR_HSV2RGB)
    return _often_blurred(random, image)


def relight(random: np.random.Generator, image: np.ndarray, strength: float) -> np.ndarray:
    """Changes gamma, white balance, exposure and sharpness, as another camera would. Hues stay apart."""
    gamma = math.exp(random.uniform(-strength, strength))
    gains = np.exp(random.uniform(-strength, strength, 3) / 3)
    balanced = cv2.transform(cv2.pow(image, gamma), np.diag(gains))
    return _often_blurred(random, jitter(random, balanced, strength))


def match_colours(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Gives an image the other's colour mean and covariance, by the linear map that moves colours least."""
    (mean, covariance), (wanted_mean, wanted) = _colour_moments(image), _colour_moments(other)
    root, inverse_root = _matrix_power(covariance, 0.5), _matrix_power(covariance, -0.5)
    mixing = inverse_root @ _matrix_power(root @ wanted @ root, 0.5) @ inverse_root
    return cv2.transform(image, np.column_stack([mixing, wanted_mean - mixing @ mean])).clip(0, 1)


def _colour_moments(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    colours = image[::4, ::4].reshape(-1, 3).astype(np.float64)
    return colours.mean(0), np.cov(colours.T, bias=True) + LEAST_VARIANCE * np.eye(3)


def _matrix_power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return vectors * values**exponent @ vectors.T


def _often_blurred(random: np.random.Generator, image: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), random.uniform(0.15, 1.15)) if random.random() < 0.5 else image
