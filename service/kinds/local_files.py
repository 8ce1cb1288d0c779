"""Lists the files on this machine that a job reads, so that an upload sends those and no others."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dpl_core.data.check.prediction import model_files
from dpl_core.data.formats.labels import find_labels, may_hold_labels
from dpl_core.data.formats.layouts import Places, in_split, locate
from dpl_core.data.formats.listing import Listing, list_all, list_pictures, split_glob
from dpl_core.disk import exists, is_dir
from dpl_core.errors import InputError
from dpl_core.spec.buckets import BucketPath
from dpl_core.spec.data import Data
from dpl_core.spec.job import Job
from dpl_core.spec.prediction import Prediction
from dpl_core.spec.roles import ROLES

# The files beside an image that say where on the earth it lies: GDAL's notes, a projection, or a world file.
GEOREFERENCE = re.compile(r"([^.].*)\.(?:\w+\.aux\.xml|prj|wld|[a-z]{2,4}w)", re.IGNORECASE)


def is_local(path: Path | None) -> bool:
    """Whether this machine has the path. `job:ID`, a bucket and the service's own files are left to it."""
    if path is None or isinstance(path, BucketPath):
        return False
    return path.is_absolute() and os.path.lexists(split_glob(path)[0])


def files_of_jobs(jobs: Iterable[Job]) -> Iterator[Path]:
    blocks = {}  # A sweep's variants mostly share theirs, and each is listed once.
    for job in jobs:
        for role, data in job.data().items():
            blocks[role, data.model_dump_json()] = data
        if audit := job.target.audit_labels:
            audited = job.target.model_copy(update={"labels": audit})
            blocks["audit", audited.model_dump_json()] = audited
        for key, path in job.paths().items():
            if key.endswith(".weights") and is_local(path):
                yield from filter(exists, model_files(path)) if is_dir(path) else [path]
    for (role, _), data in blocks.items():
        try:
            yield from _files_of_block(data, labelled=bool(ROLES[role].labels))
        except InputError as error:
            raise InputError(*(f"{role}: {problem}" for problem in error.problems)) from None


def files_of_prediction(prediction: Prediction) -> Iterator[Path]:
    if is_local(prediction.model):
        yield from filter(exists, model_files(prediction.model, dual=prediction.dual))
    if is_local(prediction.images):
        images = list(_paths(list_pictures(prediction.images)))
        yield from images
        stems = {image.with_suffix("") for image in images}
        for file in (file for folder in {image.parent for image in images} for file in folder.iterdir()):
            if (match := GEOREFERENCE.fullmatch(file.name)) and file.with_name(match[1]) in stems:
                yield file


def _files_of_block(data: Data, *, labelled: bool) -> Iterator[Path]:
    """Finds the files as the check does. Any part of the block may lie on the service instead."""
    has_root = is_local(data.root)
    places = locate(data, None) if has_root else Places(data.images or Path(), data.labels, data.table)
    images, masks = Listing(places.images, []), None
    if is_local(places.images) or (has_root and not data.images):
        images = list_pictures(places.images)
    if labelled and places.labels and (is_local(places.labels) or (has_root and not data.labels)):
        found = list_all(places.labels, None)
        if found.names and not images.names:  # Only the images would tell whether those pictures are masks.
            masks = Listing(found.folder, [*found.names, *filter(may_hold_labels, found.others)])
        else:
            _, masks = find_labels(places.labels, found, images, None)
    if images.names:
        images, masks = in_split(places, images, masks, None)
    yield from _paths(images)
    yield from _paths(masks) if masks else ()
    yield from (file for file in (places.table, places.split_list) if file and is_local(file))


def _paths(listing: Listing) -> Iterator[Path]:
    return (listing.folder / name for name in listing.names)
