"""What a job needs of the cluster, and whether that is free."""

from collections.abc import Sequence

from dpl_core.spec.job import Resources
from service.jobs.cluster import Node
from service.jobs.tables import JobRow
from service.kinds import KINDS
from workers.attempt import Placement

CPUS_PER_GPU = 8  # The most CPUs that a GPU worker gets by default, for loading data.


def place(resources: Resources, nodes: Sequence[Node]) -> Placement:
    """By default a CPU job takes one node's cores, and a GPU worker its GPU's share of them."""
    with_gpus = [node for node in nodes if node["GPU"] >= 1]
    device = resources.device if resources.device != "auto" else "cuda" if with_gpus else "cpu"
    if device == "cuda":
        cpus = (
            min([CPUS_PER_GPU, *(int(node["CPU"] // node["GPU"]) for node in with_gpus)]) if with_gpus else 1
        )
    else:
        cpus = max(1, int(max((node["CPU"] for node in nodes), default=0)) // resources.workers)
    return Placement(device=device, workers=resources.workers, cpus=resources.cpus or cpus)


def place_job(job: JobRow, nodes: Sequence[Node]) -> Placement:
    """Returns what to reserve for the job's next attempt."""
    kind = KINDS[job.kind]
    resources = kind.resources(job.document)
    if job.placement and job.placement["device"] == "cuda":  # It waits for lost GPUs to be replaced.
        resources = resources.model_copy(update={"device": "cuda"})
    asked = place(resources, nodes)
    return kind.reservation(job.document, asked, _room(asked, nodes) // asked.workers)


def shortfall(placement: Placement, nodes: Sequence[Node]) -> str | None:
    """Says what the cluster lacks for this placement even when idle, or returns None if it fits."""
    if placement.device == "cuda" and not any(node["GPU"] for node in nodes):
        return "a GPU, and the cluster has none"
    if (room := _room(placement, nodes)) < placement.copies * placement.workers:
        return f"{placement.describe()}, and the cluster has room for {room}"
    return None


def contention(placement: Placement, nodes: Sequence[Node], reservations: Sequence[Placement]) -> str | None:
    """Says what running and earlier jobs leave too little of, or returns None if the placement fits now."""
    for kind in ("GPU", "CPU"):
        needed, total = placement.total()[kind], int(sum(node[kind] for node in nodes))
        free = max(0, total - sum(reservation.total()[kind] for reservation in reservations))
        if needed > free:
            return f"{needed} {kind}(s); earlier jobs leave {free} of {total} free"
    if (room := _room(placement, _left_by(reservations, nodes))) < placement.copies * placement.workers:
        return f"{placement.describe(placement.copies)}; earlier jobs leave room for {room} on the nodes"
    return None


def _left_by(reservations: Sequence[Placement], nodes: Sequence[Node]) -> list[Node]:
    """Returns what each node has free once the reserved workers are placed.

    Ray chooses their nodes. Each is put on the emptiest one here, since that leaves the smallest gaps.
    """
    free = [dict(node) for node in nodes]
    for reservation in reservations:
        gpus = int(reservation.device == "cuda")
        for _ in range(reservation.copies * reservation.workers):
            node = max(
                free, key=lambda node: (_workers_on(node, reservation) >= 1, node["GPU"] * gpus, node["CPU"])
            )
            node.update(CPU=max(0, node["CPU"] - reservation.cpus), GPU=max(0, node["GPU"] - gpus))
    return free


def _room(placement: Placement, nodes: Sequence[Node]) -> int:
    return int(sum(_workers_on(node, placement) for node in nodes))


def _workers_on(node: Node, placement: Placement) -> float:
    by_cpus = node["CPU"] // placement.cpus if placement.cpus else node["GPU"]
    return min(by_cpus, node["GPU"]) if placement.device == "cuda" else by_cpus
