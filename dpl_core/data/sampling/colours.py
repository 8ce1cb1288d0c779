"""Random changes of colour and sharpness, on float32 [H, W, 3] in [0, 1]."""

import cv2
import numpy as np

LUMA = np.array([0.299, 0.587, 0.114], np.float32)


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
    return cv2.GaussianBlur(image, (0, 0), random.uniform(0.15, 1.15)) if random.random() < 0.5 else image
