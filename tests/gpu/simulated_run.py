"""`python -m tests.gpu.simulated_run LIBRARY CAPABILITY FOLDER`: runs the folder's jobs on a simulated GPU.

Each is paused once, and then the doctor's checks run.
The last has a CPU tensor planted in its loss. The error that this causes is printed.
"""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch

from dpl_core.bench import doctor
from dpl_core.errors import StoppedError
from dpl_core.run import run_job, train_here
from dpl_core.spec.documents import read_job
from dpl_core.store.folders import JobFolder
from dpl_core.store.stages import Store
from dpl_core.tasks import dry_run
from dpl_core.training import batches, segmenter_objective
from dpl_core.training.devices import hardware_of, local_device
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import Fit
from tests.gpu.simulation import simulate


def pause(event):
    if event["type"] == "losses" and event["stage"] == "round-1/target-path":
        raise StoppedError


def run(file, listener=None):
    device, job = local_device("auto"), read_job(file)
    folder = JobFolder(file.with_suffix("") / "out", listener=listener)
    train = partial(train_here, ProcessGroup(device))
    run_job(job, Store(file.with_suffix("") / "store"), folder, partial(hardware_of, device, 1), train)


def main(library, capability, folder):
    torch.set_num_threads(1)
    simulate(library, int(capability))
    batches.loader_processes = lambda _: 0
    dry_run.fits_to_try = lambda batch: [Fit(batch, recomputes=True)]
    *jobs, planted = sorted(Path(folder).glob("*.json"))
    for file in jobs:
        dry_run.SMALL_BATCH_PIXELS = 0 if "dry-run" in file.name else 10**9
        with suppress(StoppedError):
            run(file, pause)
        run(file)
    doctor.PRESETS["cuda"], doctor.FULL_SIZES["cuda"] = (), (64, 48)
    assert [check for check in doctor.run_checks("cuda") if not check.ok] == []
    loss = segmenter_objective.segmentation_loss
    segmenter_objective.segmentation_loss = lambda logits, labels, *_, **__: loss(logits, labels.cpu())
    try:
        run(planted)
    except RuntimeError as error:
        print(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
