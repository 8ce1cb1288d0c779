"""What a task is given besides its stage, and how it reads the outputs of earlier stages."""

from dataclasses import dataclass
from pathlib import Path

from dpl_core.store.stages import Store
from dpl_core.tasks.progress import StageProgress
from dpl_core.training.checkpoints import Checkpoints
from dpl_core.training.distributed import ProcessGroup


@dataclass(frozen=True)
class StageContext:
    """Nothing in here may change a result: that is the stage's alone to say."""

    store: Store
    group: ProcessGroup
    draft: Path  # Shared by the team, and published when the task returns.
    progress: StageProgress
    checkpoints: Checkpoints
