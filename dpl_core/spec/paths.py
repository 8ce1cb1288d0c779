"""The ways in which a document can name a file or folder."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

JOB_MODEL = re.compile(r"job:([0-9a-f]{12})(?:/(student|source-only))?")  # A model of the service's job.


def _usable_path(path: Path) -> Path:
    if "\0" in str(path) or any(len(part.encode()) > 255 for part in path.parts):
        raise ValueError("this cannot be a file's path")
    if not path.is_absolute():
        raise ValueError(f"'{path}' is relative; the API takes absolute paths only")
    return path


def _usable_model(path: Path) -> Path:
    if not str(path).startswith("job:"):
        return _usable_path(path)
    if not JOB_MODEL.fullmatch(str(path)):
        raise ValueError("write job:ID, job:ID/student or job:ID/source-only, with an id from `dpl jobs`")
    return path


AbsolutePath = Annotated[Path, AfterValidator(_usable_path)]
ModelPath = Annotated[Path, AfterValidator(_usable_model)]
