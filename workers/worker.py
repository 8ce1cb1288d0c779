"""What each Ray Train worker does."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import ray
import ray.train
import torch
import torch.distributed as distributed
from ray.train.torch import get_device

from dpl_core.errors import InputError, WorkError
from dpl_core.plan.compile import Plan
from dpl_core.run import JobRun
from dpl_core.store.folders import JobFolder
from dpl_core.store.keys import Stage
from dpl_core.training.devices import local_device
from dpl_core.training.distributed import ProcessGroup
from workers.attempt import Attempt
from workers.failures import logged_failure
from workers.logs import log_to
from workers.nodes import require_assigned_gpu, require_files


def compute_stages(
    plan: Plan, folder: JobFolder, stages: Sequence[Stage], attempt: Attempt, scratch: str
) -> None:
    """Checks this node, joins the other workers, and computes the stages with them."""
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    try:
        require_files(plan, [Path(scratch), attempt.store.leases])
        log_to(folder.log)
        logging.getLogger("dpl_core").setLevel(logging.ERROR if rank else logging.INFO)
        gpus, node = [str(gpu) for gpu in ray.get_gpu_ids()], ray.util.get_node_ip_address()
        folder.events.append("worker_started", rank=rank, gpus=gpus, node=node, pid=os.getpid())
        group = ProcessGroup(_assigned_device(attempt), rank, size)
        if size > 1 and attempt.single_machine:
            backend = "nccl" if group.device.type == "cuda" else "gloo"
            rendezvous = f"file://{scratch}/rendezvous"
            distributed.init_process_group(backend, init_method=rendezvous, rank=rank, world_size=size)
        group.barrier()  # No step is taken until every node has passed its check.
        JobRun(plan, attempt.store, folder).compute(group, stages)
    except (InputError, WorkError):
        raise
    except Exception as error:
        raise logged_failure(error) from None


def _assigned_device(attempt: Attempt) -> torch.device:
    require_assigned_gpu(attempt.placement)
    if attempt.placement.device != "cuda":
        return local_device(attempt.placement.device)
    torch.cuda.set_device(device := get_device())  # NCCL sends objects through the current device.
    return device
