"""Decides which sample values are black and white in 16-bit and float images."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

FULL_SCALE = 65535
WHITE_LEVELS = (255, 1023, 4095, 16383, FULL_SCALE)  # Sensors put 8 to 16 bits into 16-bit files.
HEADROOM = 4  # Samples up to this many times white are taken for real highlights.
TAIL = 0.002  # The share of an image, at each end of its range, that may be dead or hot pixels.
MARGIN = 0.05  # A stretch leaves this share of the range free at each end.
MOST_SAMPLES = 2**18


@dataclass(frozen=True)
class SampleRange:
    """The range of one image's samples, or of a data set's. `low` and `high` leave out stray values."""

    low: float
    high: float
    brightest: float
    is_float: bool

    @property
    def span(self) -> float:
        return self.high - self.low


@dataclass(frozen=True)
class Scaling:
    """How a domain's 16-bit or float images become network input. An 8-bit domain has neither field."""

    white_level: int | None = None  # The value of white, once any window has been applied.
    window: tuple[float, float] | None = None  # The samples that become black and white; others are clipped.

    @property
    def limits(self) -> tuple[float, float]:
        """The values of black and white in the files."""
        return self.window or (0, self.white_level or FULL_SCALE)

    @property
    def ceiling(self) -> int:
        """The highest value that a scaled sample keeps."""
        return min(FULL_SCALE, HEADROOM * (self.white_level or FULL_SCALE))

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Returns uint8 as it is, and other types as uint16 with white at `white_level`. NaN is black."""
        if pixels.dtype == np.uint8:
            return pixels
        black, white = self.limits
        if self.window:
            pixels = (pixels.astype(np.float32) - black) * np.float32(FULL_SCALE / (white - black))
        if pixels.dtype != np.uint16:
            pixels = np.rint(np.nan_to_num(pixels))
        return pixels.clip(0, self.ceiling).astype(np.uint16, copy=False)


def sample_range(pixels: np.ndarray) -> SampleRange | None:
    """Measures one image. Returns None for an 8-bit one."""
    if pixels.dtype == np.uint8:
        return None
    is_float = pixels.dtype.kind == "f"
    finite = np.isfinite(pixels)
    if not finite.any():
        return SampleRange(0, 0, 0, is_float)
    samples = pixels[finite]
    darkest, brightest = float(samples.min()), float(samples.max())
    if samples.size > MOST_SAMPLES:  # Drawn at random: an even stride could hit one dead column every time.
        samples = samples[np.random.default_rng(0).integers(samples.size, size=MOST_SAMPLES)]
    # Borders and dead or saturated regions are filled with one value, which lies far from all others.
    inner = samples[(samples > darkest) & (samples < brightest)]
    if inner.size > samples.size / 10 and (span := float(np.ptp(inner))):
        samples = samples[(samples >= float(inner.min()) - span) & (samples <= float(inner.max()) + span)]
    low, high = _inner_range(samples, samples, TAIL)
    # Small bright objects, such as stained cells, are rare too. Unlike hot pixels, they pass a median filter.
    blobs = cv2.medianBlur(np.where(finite, pixels, low).astype(np.float32), 3)
    return SampleRange(low, float(blobs.max(where=blobs < brightest, initial=high)), brightest, is_float)


def joint_range(ranges: Sequence[SampleRange]) -> SampleRange | None:
    """Returns the range of a whole data set, leaving out blank images and a few outliers."""
    if not ranges:
        return None
    lows, highs = np.array([(each.low, each.high) for each in [r for r in ranges if r.span] or ranges]).T
    low, high = _inner_range(lows, highs, 0.1) if len(lows) > 2 else (lows.min(), highs.max())
    reach = (HEADROOM - 1) * (high - low)
    return SampleRange(
        low=float(lows[lows >= low - reach].min()),
        high=float(highs[highs <= high + reach].max()),
        brightest=max(each.brightest for each in ranges),
        is_float=any(each.is_float for each in ranges),
    )


def robust_scaling(found: SampleRange | None) -> Scaling:
    """Keeps a usual range, such as 12 bits or 0 to 1, if the data fills a quarter of it. Else stretches."""
    if found is None:
        return Scaling()
    levels = (1, *WHITE_LEVELS) if found.is_float else WHITE_LEVELS
    white = next((level for level in levels if found.high <= level), None)
    if white and found.low >= 0 and (found.span >= white / 4 or not found.span):
        needs_no_window = not found.is_float and found.brightest <= white
        return Scaling(white) if needs_no_window else Scaling(FULL_SCALE, (0, white))
    margin = MARGIN * found.span or abs(found.high)
    return Scaling(FULL_SCALE, (found.low - margin, found.high + margin))


def scaling_problem(found: SampleRange | None, scaling: Scaling, least_span: float = 0) -> str | None:
    """Says why a model with this scaling would see such images as nearly all black, white or grey."""
    black, white = scaling.limits
    if found is None:
        return f"8-bit samples cannot hold the model's range of {black:g} to {white:g}" if black else None
    held = f"samples run from {found.low:g} to {found.high:g}"
    if scaling.white_level is None:
        if not found.is_float and found.high > WHITE_LEVELS[-2] and found.span > FULL_SCALE / 16:
            return None
        return f"{held}, and the model learnt from 8-bit images, so white is unknown; convert these to 8 bits"
    reach = (HEADROOM - 1) * (white - black)
    too_bright = found.high > white + reach or (scaling.window and found.low > white)
    too_dark = found.low < black - reach or found.high < black
    other_unit = found.is_float and white > 255 and found.low >= 0 and found.brightest <= 1 and not black
    if too_bright or found.span < least_span or (found.span and (too_dark or other_unit)):
        return f"{held}, and the model expects {black:g} to {white:g}; use the same units and depth"
    return None


def _inner_range(lows: np.ndarray, highs: np.ndarray, tail: float) -> tuple[float, float]:
    low, high = np.quantile(lows, tail, method="higher"), np.quantile(highs, 1 - tail, method="lower")
    return (float(low), float(high)) if low < high else (float(lows.min()), float(highs.max()))
