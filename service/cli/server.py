"""The commands that run a service."""

import logging
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from service.cli.options import AsJson, Overrides
from service.cli.terminal import say
from service.logs import configure_logs

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MIRROR_SECONDS = 60


def serve(
    port: Annotated[
        int | None, typer.Option(help="The API's port; 0 for any free one.", show_default="8000")
    ] = None,
    data_root: Annotated[
        list[Path] | None,
        typer.Option(help="Jobs read only under here; repeatable.", show_default="the current folder"),
    ] = None,
    host: Annotated[str | None, typer.Option(help="The API's address.", show_default="127.0.0.1")] = None,
    home: Annotated[
        Path | None, typer.Option(help="Where all state lives.", show_default="your data folder")
    ] = None,
    database_url: Annotated[
        str | None, typer.Option(help="Use this database, not SQLite in the home.")
    ] = None,
    ray_url: Annotated[str | None, typer.Option(help="Use this Ray dashboard, not an embedded Ray.")] = None,
    mlflow_url: Annotated[str | None, typer.Option(help="Use this MLflow, not an embedded one.")] = None,
    mlflow_port: Annotated[
        int | None, typer.Option(help="The embedded MLflow's port.", show_default="5050 if free")
    ] = None,
    cpus: Annotated[int | None, typer.Option(help="CPUs for the embedded Ray.", show_default="all")] = None,
    gpus: Annotated[int | None, typer.Option(help="GPUs for the embedded Ray.", show_default="all")] = None,
) -> None:
    """Run the whole service until Ctrl-C. Each flag is also a DPL_* variable."""
    flags = dict(locals())

    from service.serve import running_service
    from service.settings import load_settings

    settings = load_settings(**flags)
    configure_logs(settings.log_format, logging.INFO)
    _stop_on_signals()
    logger.info("Starting...")
    with suppress(KeyboardInterrupt), running_service(settings) as service:
        say(f"Jobs        {service.url}/")
        say(f"API         {service.url}  (documentation at /docs)")
        say(f"MLflow      {service.mlflow_link}")
        say(f"Ray         {service.ray_url}")
        say(f"Token       {'from DPL_TOKEN' if settings.token else f'in {settings.token_file}'}")
        say(f"Data roots  {', '.join(map(str, settings.data_root))}")
        say("Ready. Ctrl-C stops the service; unfinished jobs go on when it starts again.")
        while True:
            time.sleep(1)


def demo(overrides: Overrides = None, as_json: AsJson = False) -> None:
    """Start a service, adapt a model from generated daylight scenes to dusk, and stop again."""
    from service.cli.client import follow_job
    from service.cli.remote import conclude
    from service.client import Client
    from service.demo import write_demo
    from service.serve import running_service
    from service.settings import Settings, load_settings

    # With its own home, the demo can run beside the user's service and never starts their queued jobs.
    home = load_settings().home / "demo"
    job = write_demo(home / "scenes", overrides or [])
    embedded: dict[str, Any] = dict.fromkeys(
        ["token", "database_url", "ray_url", "mlflow_url", "mlflow_public_url"]
    )
    settings = Settings(
        home=home,
        host="127.0.0.1",
        port=0,
        mlflow_port=0,
        data_root=[home / "scenes"],
        autoscale=(),
        **embedded,
    )
    configure_logs("text", logging.WARNING)
    _stop_on_signals()
    say("Starting Ray, MLflow and the API...", stderr=True)
    with running_service(settings) as service:
        client = Client(service.url, service.token)
        for earlier in client.list():
            if earlier["state"] in ("queued", "running"):  # From a demo that was interrupted.
                client.job(earlier["id"]).cancel()
        say(f"Watch it in MLflow: {service.mlflow_link}", stderr=True)
        handle = client.submit(job.document())
        finished = follow_job(handle)
        deadline = time.monotonic() + MIRROR_SECONDS
        while not finished["mlflow"]["up_to_date"] and time.monotonic() < deadline:
            time.sleep(0.5)
            finished = handle.status()
    finished["mlflow"]["url"] = None  # That server has stopped.
    conclude(finished, as_json)
    say(f"\nTo browse the run in MLflow: dpl serve --home '{home}'", stderr=True)


def _stop_on_signals() -> None:
    def interrupt(*_: Any) -> None:
        for number in STOP_SIGNALS:  # A second Ctrl-C must not cut the clean-up short.
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respects nohup.
            signal.signal(number, interrupt)
