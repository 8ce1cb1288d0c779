"""The part of the check that reads no images, and so is quick enough to run at submission."""

import os

from dpl_core.data.check.weights import require_usable_start
from dpl_core.data.formats.listing import Roots, require_present
from dpl_core.errors import InputError
from dpl_core.spec.job import Job
from dpl_core.store.models import DESCRIPTION_FILE, SEGMENTER_FILE


def path_problems(job: Job, roots: Roots) -> list[str]:
    problems, paths = [], list(job.paths().items())
    if (weights := job.segmenter.weights) and weights.is_dir():
        files = [weights / DESCRIPTION_FILE, weights / SEGMENTER_FILE]
        if any(map(os.path.lexists, files)):  # Otherwise `require_usable_start` refuses the folder.
            paths += [("segmenter.weights", file) for file in files]
    for key, path in paths:
        try:
            require_present(path, roots)
        except InputError as error:
            problems.append(f"{key}: {error}")
    if weights and not problems:
        try:
            require_usable_start(job)
        except InputError as error:
            problems.append(f"segmenter.weights: {error}")
    return problems


def require_paths(job: Job, roots: Roots) -> None:
    if problems := path_problems(job, roots):
        raise InputError(*problems)
