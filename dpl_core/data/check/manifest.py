"""Records a job's files when it starts, so that later attempts use the same ones or say what has changed."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from dpl_core.background import pipelined
from dpl_core.data.check.job import CheckProgress, JobData, check_job
from dpl_core.data.check.paths import require_paths
from dpl_core.data.formats.intensity import WHITE_LEVELS, SampleRange, Scaling, robust_scaling
from dpl_core.data.formats.layouts import locate
from dpl_core.data.formats.listing import Roots
from dpl_core.data.formats.problems import EXAMPLES
from dpl_core.data.sets import Images, Labels
from dpl_core.disk import exists, is_dir
from dpl_core.errors import InputError
from dpl_core.spec.job import Job
from dpl_core.spec.roles import ROLES
from dpl_core.store.files import file_digest, read_json, replacing, write_json
from dpl_core.store.folders import JobFolder
from dpl_core.store.models import SEGMENTER_FILE

REMEDY = "Restore the files and resume, to keep the progress. To use the new data, start a new job."


class Manifest(BaseModel):
    """The record in the job's folder. A field that is added to any type within it needs a default."""

    model_config = ConfigDict(frozen=True, val_json_bytes="hex")

    fingerprint: str  # A hash of the files' sizes and times when their content was last confirmed.
    data: JobData


def fixed_data(job: Job, folder: JobFolder, roots: Roots, progress: CheckProgress) -> JobData:
    """Checks the job's files the first time. Later it returns that same list, or names what has changed."""
    require_paths(job, roots)
    file = _record(folder, job.data_blocks())
    if exists(file):
        manifest = Manifest.model_validate(read_json(file))
        data = manifest.data
        if (fingerprint := _fingerprint(data)) != manifest.fingerprint:
            _require_same_content(data, progress)
            _write(file, fingerprint, data)
    else:
        data = _first_check(job, folder, roots, progress)
        _write(file, _fingerprint(data), data)
    require_same_files(job, folder)
    return data


def require_same_files(job: Job, folder: JobFolder) -> None:
    """Refuses a changed class table or starting weights, which would change every stage key."""
    paths = [locate(data, None).table for role, data in job.data().items() if ROLES[role].labels]
    if weights := job.segmenter.weights:
        paths.append(weights / SEGMENTER_FILE if is_dir(weights) else weights)
    for path in filter(None, paths):
        record, digest = _record(folder, str(path)), file_digest(path) if exists(path) else None
        if not exists(record):
            write_json(record, digest)
        if read_json(record) != digest:
            raise InputError(f"{path} has changed since the job began. {REMEDY}")


def _first_check(job: Job, folder: JobFolder, roots: Roots, progress: CheckProgress) -> JobData:
    """Checks the files. A job that the first release began must read them as it did, to keep its keys."""
    began = [event["digests"] for _, event in folder.events.read() if event["type"] == "data_read"]
    if began:  # That release always read masks as a viewer shows them.
        blocks = {role: data.model_copy(update={"masks_match": "shown"}) for role, data in job.data().items()}
        job = job.model_copy(update=blocks)
    check = check_job(job, roots, progress, _by_brightest_sample if began else robust_scaling)
    if began and not any(found.problems for found in check.surveys.values()):
        check = replace(check, problems=[])  # Later rules on how its sets fit together must not strand it.
    data = check.data()
    digests = {"source": {data.source.images.digest, data.source.digest}, "target": {data.target.digest}}
    if changed := [role for role in digests if began and not digests[role] <= set(began[-1][role])]:
        raise InputError(f"{' and '.join(changed)}: the files have changed since the job began. {REMEDY}")
    return data


def _by_brightest_sample(found: SampleRange | None) -> Scaling:
    if found is None or found.is_float:
        return robust_scaling(found)
    return Scaling(next(level for level in WHITE_LEVELS if found.brightest <= level))


def _record(folder: JobFolder, subject: str) -> Path:
    """Names a record by its subject, since a sweep's variants can differ in data and starting weights."""
    return folder.manifests / f"{hashlib.sha256(os.fsencode(subject)).hexdigest()[:32]}.json"


def _write(file: Path, fingerprint: str, data: JobData) -> None:
    def as_text(value: Any) -> str:
        return value.hex() if isinstance(value, bytes) else str(value)

    with replacing(file) as draft, draft.open("w") as stream:
        json.dump({"fingerprint": fingerprint, "data": asdict(data)}, stream, default=as_text)


def _fingerprint(data: JobData) -> str:
    digest = hashlib.sha256()
    for _, files in data.sets():
        for path in (path for index in range(len(files.files)) for path in files.paths(index)):
            with suppress(FileNotFoundError, NotADirectoryError):
                status = path.stat()
                digest.update(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
            digest.update(b"\0")
    return digest.hexdigest()


def _require_same_content(data: JobData, progress: CheckProgress) -> None:
    problems = []
    for role, files in data.sets():
        count = len(files.files)
        for done, problem in enumerate(pipelined(partial(_change_in, files), range(count)), start=1):
            progress(role, done, count)
            problems += [f"{role}: {problem}"] if problem else []
    if problems := list(dict.fromkeys(problems)):  # Many images may share a file of annotations.
        more = [f"and {len(problems) - EXAMPLES:,} more"] * (len(problems) > EXAMPLES)
        raise InputError(*problems[:EXAMPLES], *more, REMEDY)


def _change_in(files: Images | Labels, index: int) -> str | None:
    try:
        files.read(index)
    except InputError as error:
        return str(error)
    return None
