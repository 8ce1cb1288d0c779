"""`python -m tests.training.killed_run STAGE STEP ARGUMENTS...`: `dpl`, which gets SIGKILL at that step."""

import os
import signal
import sys

from dpl_core.tasks.progress import StageProgress
from service.cli.main import main

if __name__ == "__main__":
    stage, fatal_step = sys.argv.pop(1), int(sys.argv.pop(1))
    report = StageProgress.step

    def step(self, done, *details):
        report(self, done, *details)
        if (self.stage.name, done) == (stage, fatal_step):
            os.kill(os.getpid(), signal.SIGKILL)

    StageProgress.step = step
    main()
