"""Finds the model that `job:ID` names. The job's folder says all that is needed, so there is no database."""

from pathlib import Path

from dpl_core.disk import exists, is_dir
from dpl_core.errors import InputError
from dpl_core.spec.paths import HOW_TO_NAME, JOB_MODEL
from service.settings import Settings


def job_model(name: str, settings: Settings) -> Path | None:
    """Returns the folder that `job:ID[/PART]` stands for, whether or not it exists. Other names give None."""
    match = JOB_MODEL.fullmatch(name)
    return settings.job_folder(match[1]).path / (match[2] or "model") if match else None


def model_folder(name: str | Path, settings: Settings) -> Path:
    """Returns the folder of a finished job's model for `job:ID[/PART]`, and any other path as it is."""
    if not str(name).startswith("job:"):
        return Path(name)
    if not (model := job_model(str(name), settings)):
        raise InputError(f"{name}: {HOW_TO_NAME}")
    job_id = model.parent.name
    if not exists((folder := settings.job_folder(job_id)).path):
        raise InputError(
            f"{name}: {settings.home} has no outputs of a job {job_id}; `dpl jobs` lists the jobs"
        )
    if not exists(folder.result):
        raise InputError(
            f"{name}: job {job_id} has not succeeded, so it has no model; see `dpl status {job_id}`"
        )
    if not is_dir(model):
        needs = {"student": " with 'student: true'", "labelled-only": " with 'labelled_target' and 'test'"}
        raise InputError(
            f"{name}: job {job_id} has no {model.name}/ folder; submit it again{needs.get(model.name, '')}, "
            "which reuses its stored stages"
        )
    return model
