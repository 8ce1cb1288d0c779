"""The entry point. Exit status: 0 success, 1 the work failed, 2 bad input."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from dpl_core.errors import InputError, InterruptionError, WorkError, explained, shortage
from service.cli.terminal import print_json, say
from workers.telemetry import turn_off_telemetry

PURPOSE = "Adapt a segmentation model to unlabelled images with Dual Path Learning."
NOT_ON_WINDOWS = (
    "dpl needs Linux or macOS. On Windows, run `wsl --install`, then install and use dpl inside WSL."
)


def main() -> None:
    turn_off_telemetry()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if sys.platform == "win32":
        _point_to_wsl()
    try:
        _app()()
    except InputError as error:
        _fail(error.problems, 2)
    except Exception as error:
        shown = explained(error)
        if isinstance(error, WorkError) or isinstance(shown, InterruptionError) or shortage(error):
            _fail([str(shown)], 1)
        if isinstance(error, OSError):
            _fail([f"{error.filename}: {error.strerror}" if error.filename else str(error)], 1)
        raise


def _app() -> typer.Typer:
    # Imported late, since they use signals and exit codes that Windows lacks.
    from service.cli import bench, doctor, local, models, people, plans, remote, server, store, sweeps

    app = typer.Typer(
        help=PURPOSE,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in (
        *(server.demo, local.check, plans.plan, local.run, bench.bench, doctor.doctor),
        *(server.serve, remote.submit, sweeps.sweep, remote.jobs, remote.status, remote.logs),
        *(remote.download, remote.pause, remote.resume, remote.cancel, remote.delete, store.gc),
        *(models.predict, models.evaluate, models.export),
    ):
        app.command()(command)
    app.command("import")(models.import_)
    app.add_typer(people.app, name="token")
    return app


def _point_to_wsl() -> NoReturn:
    if "--help" not in sys.argv:
        _fail([NOT_ON_WINDOWS], 1)
    say(f"{PURPOSE}\n\n{NOT_ON_WINDOWS}")
    sys.exit(0)


def _fail(problems: Sequence[str], status: int) -> NoReturn:
    for problem in problems:
        say(f"Error: {problem}", stderr=True)
    if "--json" in sys.argv:
        print_json({"ok": False, "problems": list(problems)})
    sys.exit(status)


if __name__ == "__main__":
    main()
