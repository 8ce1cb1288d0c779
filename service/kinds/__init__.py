"""The table of the kinds of job. A new kind is one module here, and one line in `KINDS`."""

from service.kinds.base import Kind
from service.kinds.job import JobKind
from service.kinds.plan import PlanKind
from service.kinds.sweep import SweepKind

KINDS: dict[str, Kind] = {
    "job": JobKind("job", id_prefix=""),
    "sweep": SweepKind("sweep", id_prefix="s"),
    "plan": PlanKind("plan", id_prefix="p"),
}


def kind_of(job_id: str) -> Kind:
    """Returns the kind with the longest prefix that the id starts with."""
    matching = (kind for kind in KINDS.values() if job_id.startswith(kind.id_prefix))
    return max(matching, key=lambda kind: len(kind.id_prefix))
