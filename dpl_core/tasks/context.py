"""What a task is given besides its stage."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dpl_core.store.stages import Store
from dpl_core.training.checkpoints import Checkpoints
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import Fit

Report = Callable[..., None]  # Called as report(done, total), and with the loss curve in a training.


@dataclass(frozen=True)
class StageContext:
    """Where and how a stage runs. None of it is in the key, so none of it may change what is computed."""

    store: Store
    group: ProcessGroup
    draft: Path  # The folder that all workers write to, which is published when the task returns.
    report: Report
    checkpoints: Checkpoints
    fit: Fit
