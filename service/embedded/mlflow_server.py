"""An MLflow server on loopback, with its runs and artifacts under `DPL_HOME`."""

import os
import sys
from contextlib import AbstractContextManager

from dpl_core.errors import InputError
from service.embedded.processes import LOOPBACK, Server, free_port, running
from service.settings import Settings
from workers.telemetry import TELEMETRY_OFF

USUAL_PORT = 5050
LINK_KEY = "DPL_MLFLOW_LINK_KEY"  # The variable that gives the server the key of its printed link.


def mlflow_server(settings: Settings, token: str, link_key: str) -> AbstractContextManager[Server]:
    """Runs an MLflow server that asks for `token`. A browser can also sign in with `link_key`."""
    folder = settings.home / "mlflow"
    folder.mkdir(exist_ok=True)
    port = free_port(settings.mlflow_port or USUAL_PORT)
    if settings.mlflow_port not in (0, port):
        raise InputError(f"port {settings.mlflow_port} is in use; choose another with --mlflow-port")
    command = [
        *(sys.executable, "-m", "mlflow", "server"),
        f"--host={LOOPBACK}",
        f"--port={port}",
        "--workers=1",
        "--app-name=dpl",  # See `mlflow_app`.
        f"--backend-store-uri=sqlite:///{folder / 'mlflow.db'}",
        f"--artifacts-destination={folder / 'artifacts'}",
    ]
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")},
        **TELEMETRY_OFF,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Saves a dozen processes and 3 GB.
        "MLFLOW_ENABLE_AI_GATEWAY": "false",  # A proxy to outside services.
        "PATH": str(folder),  # It would call Docker at start, if it found it.
    }
    url = f"http://{LOOPBACK}:{port}"
    secrets = {"DPL_TOKEN": token, LINK_KEY: link_key, "DPL_HOME": str(settings.home)}
    return running(Server("MLflow", url, "/health", command, environment, folder, secrets=secrets))
