"""The roles that a data set can have in a job."""

from typing import Literal, NamedTuple


class Role(NamedTuple):
    domain: Literal["source", "target"]  # Its images take this domain's intensity scaling and working size.
    labels: Literal["training", "held_out"] | None  # Only `training` labels can reach a training stage.


ROLES = {
    "source": Role("source", "training"),
    "target": Role("target", None),
    "labelled_target": Role("target", "training"),
    "validation": Role("target", "held_out"),
    "test": Role("target", "held_out"),
    "audit": Role("target", "held_out"),
}

# The roles that have a data block in the job document. The audit set is named by `target.audit_labels`.
BLOCK_ROLES = tuple(role for role in ROLES if role != "audit")
