"""What each Ray Train worker does."""

import logging
import os
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as distributed
from ray.train.torch import get_device

from dpl_core.errors import InputError, WorkError, raise_if_storage_failed
from dpl_core.run import execute_plan
from dpl_core.store.claims import heartbeat_file
from dpl_core.store.stages import Store
from dpl_core.training.devices import local_device
from dpl_core.training.distributed import ProcessGroup
from workers.attempt import Attempt
from workers.failures import worker_failure
from workers.logs import log_to
from workers.nodes import require_assigned_gpu, require_data_files, require_own_files
from workers.stalls import LAST_STEP

logger = logging.getLogger(__name__)


def train_claimed(config: dict[str, Any]) -> None:
    plan, attempt, context = config["plan"], config["attempt"], ray.train.get_context()
    folder, store = attempt.job_folder, Store(attempt.store)
    rank, size = context.get_world_rank(), context.get_world_size()
    last_step = config["scratch"] / LAST_STEP

    def emit(kind: str, **details: Any) -> None:
        folder.events.append(kind, **details)
        last_step.touch()

    try:
        require_own_files([config["scratch"], heartbeat_file(store, min(config["claimed"]))])
        last_step.touch()
        require_data_files(plan.job, plan.data)
        log_to(folder.log)
        logging.getLogger("dpl_core").setLevel(logging.ERROR if rank else logging.INFO)
        gpus, node = [str(gpu) for gpu in ray.get_gpu_ids()], ray.util.get_node_ip_address()
        folder.events.append("worker_started", rank=rank, gpus=gpus, node=node, pid=os.getpid())
        group = ProcessGroup(_assigned_device(attempt), rank, size)
        if size > 1 and attempt.single_machine:
            backend = "nccl" if group.device.type == "cuda" else "gloo"
            meeting = f"file://{config['scratch']}/meeting"
            distributed.init_process_group(backend, init_method=meeting, rank=rank, world_size=size)
        group.barrier()  # No step is taken until every node has passed its check.
        execute_plan(plan, store, folder, group, emit, config["owned"])
    except WorkError:
        raise
    except Exception as error:
        raise_if_storage_failed(error)
        if isinstance(error, InputError):
            raise
        logger.exception("Worker %d failed", rank)
        raise worker_failure(error) from None


def _assigned_device(attempt: Attempt) -> torch.device:
    require_assigned_gpu(attempt.placement)
    if attempt.placement.device != "cuda":
        return local_device(attempt.placement.device)
    torch.cuda.set_device(device := get_device())  # NCCL sends objects through the current device.
    return device
