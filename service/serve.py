"""The whole service, from start to stop."""

import logging
import os
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import uvicorn
from filelock import FileLock, Timeout

from dpl_core.background import repeating
from dpl_core.errors import InputError, WorkError
from service.api.app import create_app
from service.api.context import Context
from service.embedded.mlflow_server import mlflow_server
from service.embedded.processes import LOOPBACK
from service.embedded.ray_head import ray_head
from service.jobs.cluster import connect
from service.jobs.database import Database, open_database, require_own_home
from service.jobs.reconciler import Reconciler
from service.settings import Settings
from service.tokens import stored_token

TICK_SECONDS = 1.0
MIRROR_SECONDS = 1.0
REVIVAL_SECONDS = 2.0


@dataclass(frozen=True)
class RunningService:
    url: str
    mlflow_url: str
    ray_url: str
    token: str = field(repr=False)


@contextmanager
def running_service(settings: Settings) -> Iterator[RunningService]:
    for root in settings.data_root:
        if not root.is_dir():
            raise InputError(f"--data-root: {root} is not a folder")
    settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
    with ExitStack() as stack:
        if not (settings.database_url and settings.ray_url and settings.mlflow_url):
            stack.enter_context(_only_service(settings))
        listener = stack.enter_context(_listen(settings))
        token = settings.token.get_secret_value() if settings.token else stored_token(settings.token_file)
        database = _database(settings)

        mlflow = None if settings.mlflow_url else stack.enter_context(mlflow_server(settings))
        ray = None if settings.ray_url else stack.enter_context(ray_head(settings))
        servers = tuple(server for server in (ray, mlflow) if server)
        for server in servers:
            server.wait_until_ready()
        if ray:
            cluster = connect(ray.url, ray.token, python=sys.executable, embedded=True)
        else:
            ray_token = settings.ray_token.get_secret_value() if settings.ray_token else None
            cluster = connect(str(settings.ray_url), ray_token, python="python", embedded=False)
        mlflow_url = mlflow.url if mlflow else str(settings.mlflow_url)

        context = Context(settings, database, cluster, settings.mlflow_public_url or mlflow_url, token)
        for server in servers:
            stack.enter_context(repeating(server.revive, REVIVAL_SECONDS))
        stack.enter_context(repeating(Reconciler(database, cluster, settings).tick, TICK_SECONDS))
        stack.enter_context(repeating(_mirror_tick(context, mlflow_url), MIRROR_SECONDS))
        url = stack.enter_context(_api(context, listener))
        yield RunningService(url, context.mlflow_url, str(cluster.http.base_url).rstrip("/"), token)


def _database(settings: Settings) -> Database:
    if not settings.database_url:
        return open_database(f"sqlite:///{settings.home / 'jobs.db'}")
    database, id_file = open_database(settings.database_url.get_secret_value()), settings.home / "id"
    require_own_home(database, stored_token(id_file), id_file)
    return database


@contextmanager
def _only_service(settings: Settings) -> Iterator[None]:
    try:
        held = FileLock(settings.home / "service.lock", timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"another `dpl serve` is using {settings.home}; stop it, or set another DPL_HOME. "
            "Controllers share a home only with the URLs of one database, Ray and MLflow."
        ) from None
    with held:
        yield


def _listen(settings: Settings) -> socket.socket:
    """Before anything else starts, so that a taken port is reported at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}); try --port"
        ) from None


def _mirror_tick(context: Context, mlflow_url: str) -> Callable[[], None]:
    # The client's defaults block for four minutes on a dead server; the next tick is the retry.
    os.environ.update(
        MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
        MLFLOW_HTTP_REQUEST_TIMEOUT="60",
        MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
        MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
        no_proxy=",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK])),
    )
    from mlflow import MlflowClient

    from service.jobs.mirror import Mirror

    logging.getLogger("mlflow").setLevel(logging.ERROR)  # Its advice on saving models is not for our users.
    warnings.filterwarnings("ignore", module=r"mlflow\.")

    return Mirror(context.database, MlflowClient(mlflow_url), context.settings).tick


@contextmanager
def _api(context: Context, listener: socket.socket) -> Iterator[str]:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    server = uvicorn.Server(
        uvicorn.Config(create_app(context), log_config=None, access_log=False, timeout_graceful_shutdown=2)
    )
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise WorkError("the API did not start; the lines above give the cause")
            time.sleep(0.05)
        context.settings.url_file.write_text(url)
        yield url
    finally:
        with suppress(FileNotFoundError):
            if context.settings.url_file.read_text() == url:  # Else it is another controller's.
                context.settings.url_file.unlink()
        server.should_exit = True
        thread.join(timeout=10)
