"""`python benchmarks/overhead.py JOB [dpl options]`: one job by `dpl run` and by REST, from empty stores.

A machine's speed drifts by more than the difference. So the two take turns, and each is frozen in between.
The data must lie under the job file's folder.
"""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

TURN_SECONDS = 5
DPL = Path(sys.executable).with_name("dpl")


def start(stack: ExitStack, home: Path, *arguments: object) -> psutil.Popen:
    log = stack.enter_context(home.with_name(f"{arguments[0]}.log").open("w"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DPL_")}
    command = [DPL, *map(str, arguments)]
    process = psutil.Popen(command, env=environment | {"DPL_HOME": str(home)}, stdout=log, stderr=log)
    stack.callback(end, process)
    return process


def end(process: psutil.Popen) -> None:
    if process.poll() is None:
        for_family([process], "resume")
        process.terminate()
        process.wait()


def for_family(parents: list[psutil.Popen], action: str) -> None:
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            for process in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    getattr(process, action)()


def take_turn(processes: list[psutil.Popen]) -> float:
    """The seconds that they ran for. It ends early when the first of them does."""
    for_family(processes, "resume")
    started = time.monotonic()
    with suppress(psutil.TimeoutExpired):
        processes[0].wait(TURN_SECONDS)
    for_family(processes, "suspend")
    return time.monotonic() - started


def compare(job: Path, options: list[str], folder: Path) -> dict[str, float]:
    with ExitStack() as stack:
        service = start(stack, folder / "service", "serve", "--port=0", f"--data-root={job.parent}")
        while "Ready." not in (log := (folder / "serve.log").read_text()):
            if service.poll() is not None:
                sys.exit(log)
            time.sleep(1)
        sides = {
            "run": [start(stack, folder / "alone", "run", job, f"--out={folder / 'out'}", *options)],
            "submit": [start(stack, folder / "service", "submit", job, "--follow", *options), service],
        }
        for processes in sides.values():
            for_family(processes, "suspend")
        seconds = dict.fromkeys(sides, 0.0)
        while unfinished := [name for name, processes in sides.items() if processes[0].poll() is None]:
            for name in unfinished:
                seconds[name] += take_turn(sides[name])
                if sides[name][0].returncode:
                    sys.exit((folder / f"{name}.log").read_text())
        return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        alone, by_rest = compare(Path(sys.argv[1]).resolve(), sys.argv[2:], Path(scratch)).values()
    print(f"dpl run {alone:.0f} s, by REST {by_rest:.0f} s: {by_rest / alone:.3f} times as long")
