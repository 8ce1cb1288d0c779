"""Augmented views for a frozen backbone, which would otherwise see each image only as it is.

A view is a crop that is zoomed, mirrored and recoloured before the backbone reads it. Views depend on the
data alone, and not on the stage or its seed, so that each is encoded once and then serves every training.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dpl_core.data.sampling.colours import distort, match_colours, relight
from dpl_core.data.sampling.crops import Crops, Sample, Tokens
from dpl_core.data.sampling.mixing import half_of_the_classes
from dpl_core.spec.settings import Augmentation

MARGIN = 70  # A view is this many pixels larger than a training crop, so that it gives many crops.
MOST_PER_IMAGE = 10
COLOUR = 0.4
LABELLED_ZOOM, UNLABELLED_ZOOM = 1.8, 1.5
RELIT, RESTYLED, DISTORTED, MIXED, PASTED = range(5)  # Each kind of view has its own seed.


@dataclass(frozen=True)
class Alternating:
    """A stream that takes its samples from several streams in turn."""

    streams: tuple[Crops, ...]

    @property
    def seed(self) -> tuple[int, ...]:
        return self.streams[0].seed

    @property
    def tokens(self) -> Tokens | None:
        return self.streams[0].tokens

    def __getitem__(self, position: int) -> Sample:
        place, turn = divmod(position, len(self.streams))
        return self.streams[turn][place]


def with_labelled_views(labelled: Crops, target: Crops | None = None) -> Alternating:
    """Adds relit views of labelled images and, given the target, views in its images' colours."""
    windows = _windows(labelled, RELIT, LABELLED_ZOOM)
    streams = [labelled, _of_views(labelled, RELIT, lambda number, _: windows[number], relight)]
    if target and labelled.augmentation.colour:

        def restyled(number: int, random: np.random.Generator) -> Sample:
            style = target.read_image(int(random.integers(target.count)))
            whole = replace(
                _windows(labelled, RESTYLED, LABELLED_ZOOM),
                read_image=lambda index: match_colours(labelled.read_image(index), style),
            )
            return whole[number]

        streams.append(_of_views(labelled, RESTYLED, restyled, distort))
    return Alternating(tuple(streams))


def with_target_views(target: Crops, labelled: Crops) -> Alternating:
    """Adds distorted views of pseudo-labelled images, and views with source classes pasted in (ClassMix)."""
    windows, backgrounds = (_windows(target, kind, UNLABELLED_ZOOM) for kind in (DISTORTED, MIXED))
    objects = _windows(labelled, PASTED, LABELLED_ZOOM)

    def mixed(number: int, random: np.random.Generator) -> Sample:
        front, back = objects[number], backgrounds[number]
        pasted = half_of_the_classes(random, front["labels"])
        return {
            "images": np.where(pasted[..., None], front["images"], back["images"]),
            "labels": np.where(pasted, front["labels"], back["labels"]),
        }

    distorted = _of_views(target, DISTORTED, lambda number, _: windows[number], distort)
    return Alternating((target, distorted, _of_views(target, MIXED, mixed, distort)))


def view_count(wanted: int, images: int) -> int:
    """Returns how many views of one kind are made of a set of images."""
    return min(wanted, MOST_PER_IMAGE * images)


def view_size(crop: tuple[int, int]) -> tuple[int, int]:
    return crop[0] + MARGIN, crop[1] + MARGIN


def _windows(crops: Crops, kind: int, zoom: float) -> Crops:
    """Returns the zoomed and mirrored windows from which views of one kind are made."""
    augmentation = Augmentation(flip=crops.augmentation.flip, zoom=zoom, colour=0)
    size = view_size(crops.crop)
    return replace(
        crops, crop=size, augmentation=augmentation, seed=(kind,), tokens=None, labels_padding=True
    )


def _of_views(
    crops: Crops,
    kind: int,
    cut: Callable[[int, np.random.Generator], Sample],
    recolour: Callable[[np.random.Generator, np.ndarray, float], np.ndarray],
) -> Crops:
    """Returns a stream like `crops`, whose images are views. `cut` makes a view before its recolouring."""
    # A job that switches colour changes off means that colour tells its classes apart.
    strength = min(COLOUR, crops.augmentation.colour)

    @lru_cache(maxsize=1)  # Its image and its labels are asked for one after the other.
    def view(number: int) -> Sample:
        random = np.random.default_rng([kind, 2, number])  # The 2 sets it apart from the window's draws.
        sample = cut(number, random)
        return sample | {"images": recolour(random, sample["images"], strength)}

    return replace(
        crops,
        count=view_count(crops.augmentation.views, crops.count),
        read_image=lambda number: view(number)["images"],
        read_labels=lambda number: view(number)["labels"],
        seed=(*crops.seed, kind),
        rare_classes=None,
    )
