"""A job's data blocks as the data sets of its MLflow run."""

import hashlib
import json
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag

from dpl_core.spec.roles import BLOCK_ROLES

MAX_NAME = 500  # MLflow's limit.


def log_datasets(client: Any, run_id: str, job: dict[str, Any]) -> None:
    """Logs each block under its role. Its digest covers where and how it is read, and not the files."""
    inputs = [
        DatasetInput(_dataset(job[role]), [InputTag("mlflow.data.context", role)])
        for role in BLOCK_ROLES
        if job.get(role)
    ]
    if inputs:
        client.log_inputs(run_id, inputs)


def _dataset(block: dict[str, Any]) -> Dataset:
    path = block.get("images") or block["root"]
    name = " ".join(filter(None, ["/".join(path.split("/")[-3:]), block.get("split")]))[-MAX_NAME:]
    digest = hashlib.sha256(json.dumps(block, sort_keys=True).encode()).hexdigest()[:8]
    return Dataset(name, digest, "s3" if path.startswith("s3:") else "local", json.dumps({"uri": path}))
