"""The table of the kinds of job. A new kind is one module here, and one line in `KINDS`."""

from dpl_core.spec.documents import Document
from service.kinds.base import Kind
from service.kinds.job import JobKind
from service.kinds.plan import PlanKind
from service.kinds.prediction import PredictionKind
from service.kinds.sweep import SweepKind

KINDS: dict[str, Kind] = {
    "job": JobKind("job", id_prefix=""),
    "sweep": SweepKind("sweep", id_prefix="s"),
    "plan": PlanKind("plan", id_prefix="p"),
    "prediction": PredictionKind("prediction", id_prefix="m"),
}


def kind_of(job_id: str) -> Kind:
    """Returns the kind with the longest prefix that the id starts with."""
    matching = (kind for kind in KINDS.values() if job_id.startswith(kind.id_prefix))
    return max(matching, key=lambda kind: len(kind.id_prefix))


def kind_for(document: Document) -> Kind:
    """Tells a document's kind by its keys. One that has a job's `source` is never a prediction or a sweep."""
    others = (kind for kind in KINDS.values() if document.keys() & kind.own_keys)
    return KINDS["job"] if "source" in document else next(others, KINDS["job"])
