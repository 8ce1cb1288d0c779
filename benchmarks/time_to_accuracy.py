"""Gives `auto` half of the first release's time: `python benchmarks/time_to_accuracy.py DATA`.

Both run by `dpl run`, from empty stores. Run it in a clone with its history, on a quiet machine that has
downloaded the weights. DATA is the folder that docs/results.md describes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIRST_RELEASE = "fb10182"
PAIRS = ("blood-cells", "cracks", "crop-weed")
REPOSITORY = Path(__file__).parents[1].absolute()


def run(code: Path, pair: str, data: Path, *overrides: str) -> tuple[float, float]:
    """Returns a job's seconds, and its adapted model's mIoU."""
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch, "job.yaml")
        job.write_text(Path(__file__).with_name(f"{pair}.yaml").read_text().replace(" data/", f" {data}/"))
        command = [sys.executable, "-m", "service.cli.main", "run", job, "--out", f"{scratch}/out", "--json"]
        environment = os.environ | {"PYTHONPATH": str(code), "DPL_HOME": f"{scratch}/home"}
        started = time.monotonic()
        done = subprocess.run(
            [*command, *overrides], cwd=code, env=environment, capture_output=True, check=True
        )
        return time.monotonic() - started, json.loads(done.stdout)["scores"]["adapted"]["miou"]


def main(data: Path, release: Path) -> None:
    archive = subprocess.run(
        ["git", "archive", FIRST_RELEASE], cwd=REPOSITORY, capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", release], input=archive.stdout, check=True)
    for pair in PAIRS:
        seconds, before = run(release, pair, data)
        taken, after = run(REPOSITORY, pair, data, "--set", f"budget_minutes={seconds / 120:.2f}")
        share = f"{2 * taken / seconds:.0%} of its budget"
        print(
            f"{pair}: {before:.1f} mIoU in {seconds:.0f} s; now {after:.1f} in {taken:.0f} s, {share}",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).absolute(), Path(folder))
