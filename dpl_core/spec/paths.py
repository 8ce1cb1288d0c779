"""The ways in which a document can name a file or folder."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from dpl_core.spec.buckets import BucketPath, as_path

# A model of one of the service's jobs.
JOB_MODEL = re.compile(r"job:([0-9a-f]{12})(?:/(student|source-only|labelled-only))?")
HOW_TO_NAME = "write job:ID, with an id from `dpl jobs`; /student, /source-only or /labelled-only may follow"


def _usable_path(path: Path) -> Path:
    path = as_path(path)
    if isinstance(path, BucketPath) and not re.match(r"s3://[\w.-]+(/|$)", str(path), re.ASCII):
        raise ValueError("write s3://bucket/prefix; the endpoint and credentials are the operator's to set")
    if "\0" in str(path) or any(len(part.encode()) > 255 for part in path.parts):
        raise ValueError("this cannot be a file's path")
    if not path.is_absolute():
        raise ValueError(f"'{path}' is relative; the API takes absolute paths only")
    return path


def _usable_model(path: Path) -> Path:
    if not str(path).startswith("job:"):
        return _usable_path(path)
    if not JOB_MODEL.fullmatch(str(path)):
        raise ValueError(HOW_TO_NAME)
    return path


AnyPath = Annotated[Path, AfterValidator(as_path)]  # One that is read back from JSON may lie in a bucket.
AbsolutePath = Annotated[Path, AfterValidator(_usable_path)]
ModelPath = Annotated[Path, AfterValidator(_usable_model)]
