"""The part of the check that reads no images, and so is quick enough to run at submission."""

from pathlib import Path

from dpl_core.data.check.weights import require_usable_start
from dpl_core.data.formats.listing import Roots, lexists, require_present
from dpl_core.disk import is_dir
from dpl_core.errors import BucketError, InputError
from dpl_core.spec.job import Job
from dpl_core.store.models import DESCRIPTION_FILE, SEGMENTER_FILE


def path_problems(job: Job, roots: Roots) -> list[str]:
    problems = []
    for key, path in job.paths().items():
        try:
            require_present(path, roots)
            if key == "segmenter.weights":
                _require_model_files(path, roots)
        except (InputError, BucketError) as error:
            problems.append(f"{key}: {error}")
    if job.segmenter.weights and not problems:
        try:
            require_usable_start(job)
        except (InputError, BucketError) as error:
            problems.append(f"segmenter.weights: {error}")
    return problems


def _require_model_files(weights: Path, roots: Roots) -> None:
    files = [weights / DESCRIPTION_FILE, weights / SEGMENTER_FILE]
    if is_dir(weights) and any(map(lexists, files)):  # Otherwise `require_usable_start` refuses a folder.
        for file in files:
            require_present(file, roots)


def require_paths(job: Job, roots: Roots) -> None:
    if problems := path_problems(job, roots):
        raise InputError(*problems)
