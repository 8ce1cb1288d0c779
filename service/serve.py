"""The whole service, from start to stop."""

import logging
import os
import secrets
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import uvicorn
from filelock import FileLock, Timeout

from dpl_core.background import repeating
from dpl_core.disk import is_dir
from dpl_core.errors import InputError, WorkError
from service.api.app import create_app
from service.api.context import Context
from service.embedded.mlflow_server import mlflow_server
from service.embedded.processes import LOOPBACK
from service.embedded.ray_head import ray_head
from service.jobs.cluster import connect
from service.jobs.database import Database, open_database, require_own_home
from service.jobs.reconciler import Reconciler
from service.settings import Settings, make_private
from service.tokens import service_token, stored_token

TICK_SECONDS = 1.0
MIRROR_SECONDS = 1.0
REVIVAL_SECONDS = 2.0


@dataclass(frozen=True)
class RunningService:
    url: str
    mlflow_link: str = field(repr=False)  # It signs a browser in to an embedded MLflow.
    ray_url: str
    token: str = field(repr=False)


@contextmanager
def running_service(settings: Settings) -> Iterator[RunningService]:
    for root in settings.data_root:
        if not is_dir(root):
            raise InputError(f"--data-root: {root} is not a folder")
    make_private(settings.home)
    with ExitStack() as stack:
        if not (settings.database_url and settings.ray_url and settings.mlflow_url):
            stack.enter_context(_only_service(settings))
        listener = stack.enter_context(_listen(settings))
        token = service_token(settings)
        database = _database(settings)

        # Output is often kept, so the printed link has a key that opens only MLflow, and only until it stops.
        link_key = secrets.token_urlsafe(24)
        mlflow = (
            None if settings.mlflow_url else stack.enter_context(mlflow_server(settings, token, link_key))
        )
        ray = None if settings.ray_url else stack.enter_context(ray_head(settings))
        servers = tuple(server for server in (ray, mlflow) if server)
        for server in servers:
            server.wait_until_ready()
        if ray:
            cluster = connect(ray.url, ray.token, embedded=True)
        else:
            ray_token = settings.ray_token.get_secret_value() if settings.ray_token else None
            cluster = connect(str(settings.ray_url), ray_token, embedded=False)
        mlflow_url = mlflow.url if mlflow else str(settings.mlflow_url)

        context = Context(settings, database, cluster, settings.mlflow_public_url or mlflow_url, token)
        for server in servers:
            stack.enter_context(repeating(server.revive, REVIVAL_SECONDS))
        stack.enter_context(repeating(Reconciler(database, cluster, settings).tick, TICK_SECONDS))
        stack.enter_context(repeating(_mirror_tick(context, mlflow_url), MIRROR_SECONDS))
        url = stack.enter_context(_api(context, listener))
        link = f"{context.mlflow_url}/?token={link_key}" if mlflow else context.mlflow_url
        yield RunningService(url, link, str(cluster.http.base_url).rstrip("/"), token)


def _database(settings: Settings) -> Database:
    if not settings.database_url:
        (file := settings.home / "jobs.db").touch(mode=0o600)
        return open_database(f"sqlite:///{file}")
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
    """Binds the API's port. It is called first, so that a taken port is reported at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}); try --port"
        ) from None
    # Connections inherit this. Without it, each small answer on a kept connection waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def log_in_to_mlflow(settings: Settings, token: str) -> None:
    """Sets the login of MLflow's client, which reads it from the environment.

    Only the embedded MLflow is sent the service's token, unless DPL_MLFLOW_TOKEN gives it for another.
    """
    if not settings.mlflow_url:
        for name in ("MLFLOW_TRACKING_AUTH", "MLFLOW_TRACKING_AWS_SIGV4"):
            os.environ.pop(name, None)
        # As a password, since a login in ~/.mlflow/credentials would be sent in place of a token.
        os.environ.update(MLFLOW_TRACKING_USERNAME="dpl", MLFLOW_TRACKING_PASSWORD=token)
        return
    for name in ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD"):
        if os.environ.get(name, "").strip() == token:  # The user's shell has it for the embedded MLflow.
            del os.environ[name]
    if settings.mlflow_token:
        os.environ["MLFLOW_TRACKING_TOKEN"] = settings.mlflow_token.get_secret_value().strip()


def _mirror_tick(context: Context, mlflow_url: str) -> Callable[[], None]:
    log_in_to_mlflow(context.settings, context.token)
    # The client's defaults block for four minutes on a dead server; the mirror retries by itself.
    os.environ.update(
        MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
        MLFLOW_HTTP_REQUEST_TIMEOUT="60",
        MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT="true",
        MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR="false",
        no_proxy=",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK])),
    )
    from mlflow import MlflowClient, MlflowException

    from service.jobs.mirror import Mirror
    from workers.tracking.runs import open_experiment

    logging.getLogger("mlflow").setLevel(logging.ERROR)  # Its advice on saving models is not for our users.
    warnings.filterwarnings("ignore", module=r"mlflow\.")

    client = MlflowClient(mlflow_url)
    if not context.settings.mlflow_url:  # So that the printed link opens the runs table from the start.
        with suppress(MlflowException):  # The mirror tries again, and then shows the cause.
            open_experiment(client, context.settings.mlflow_experiment)
    return Mirror(context.database, client, context.settings).tick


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
