"""Trains a job, with the two paths of each round side by side where the controller has room for both."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

import ray

from dpl_core.disk import exists
from dpl_core.errors import StoppedError
from dpl_core.plan.compile import Plan
from dpl_core.plan.stages import is_training
from dpl_core.run import JobRun
from dpl_core.store.keys import Stage, with_inputs
from workers.attempt import Attempt, AttemptFolder
from workers.train import complete_on_ray

logger = logging.getLogger(__name__)

ANSWER_SECONDS = 10  # Without a controller, the paths train in turn.


def train_on_ray(attempt: Attempt, run: JobRun) -> None:
    """Completes all of a job's stages through `complete_on_ray`, which starts the Ray Train workers."""
    stages = run.stages
    side_by_side = attempt.side_by_side and run.plan.job.resources.side_by_side
    for pair in _independent_paths(run.plan) if side_by_side else ():
        if not any(map(run.store.has, pair)):
            earlier = stages[: min(map(stages.index, pair))]
            complete_on_ray(run, attempt, with_inputs([*earlier, *pair[0].inputs(), *pair[1].inputs()]))
            with _second_set_of_workers(attempt.own) as granted:
                if granted:
                    logger.info("%s and %s train side by side", *(stage.name for stage in pair))
                    _side_by_side(run, attempt, pair)
    complete_on_ray(run, attempt, stages)


def _independent_paths(plan: Plan) -> Iterator[tuple[Stage, Stage]]:
    for models in plan.adaptation.rounds[1:]:
        pair = models.source_model, models.target_model
        if pair[0] is not pair[1] and all(map(is_training, pair)):
            yield pair


@contextmanager
def _second_set_of_workers(own: AttemptFolder) -> Iterator[bool]:
    own.request.touch()
    deadline = time.monotonic() + ANSWER_SECONDS
    while exists(own.request) and time.monotonic() < deadline:
        time.sleep(0.1)
    own.request.unlink(missing_ok=True)
    try:
        yield exists(own.grant)
    finally:
        own.grant.unlink(missing_ok=True)


def _side_by_side(run: JobRun, attempt: Attempt, stages: Sequence[Stage]) -> None:
    """Trains the stages at once. A failure ends both; a pause waits, so that each keeps its last step."""
    ray.init(address="auto", ignore_reinit_error=True)
    pool = ThreadPoolExecutor(len(stages))
    branches = [pool.submit(complete_on_ray, run, attempt, [stage]) for stage in stages]
    pool.shutdown(wait=False)
    for branch in as_completed(branches):
        if not isinstance(branch.exception(), StoppedError):
            branch.result()
    for branch in branches:
        branch.result()
