"""The kind `plan`, which is a job's dry run."""

from dpl_core.spec.documents import Document
from service.kinds.job import JobKind
from workers.attempt import Placement


class PlanKind(JobKind):
    """A dry run. It queues for one worker, to find its `result`: choices, stages and estimate."""

    entry_point = "workers.job:drive_plan"
    mirror = None
    show_result = "service.cli.terminal:show_plan"
    is_listed = False

    def reservation(self, document: Document, asked: Placement, room: int) -> Placement:
        return asked.model_copy(update={"workers": 1})
