"""How long a checkpoint of 1 GB holds up the training loop: `python benchmarks/checkpoint.py FOLDER`."""

import sys
import time
from pathlib import Path

import torch

from dpl_core.training.checkpoints import CheckpointInterval, Checkpoints

state = {"network": torch.nn.ParameterList(torch.rand(10**6) for _ in range(250))}
checkpoints = Checkpoints(Path(sys.argv[1]), CheckpointInterval(0, 1))
for step in range(4):
    started = time.perf_counter()
    checkpoints.save(step, state)
    held = time.perf_counter() - started
    checkpoints.wait()
    print(f"Checkpoint {step}: the loop waits {held:.2f} s, of {time.perf_counter() - started:.2f} s in all")
