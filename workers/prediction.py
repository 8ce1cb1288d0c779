"""Runs a prediction: the driver fixes the list of images, and hands chunks of it to one Ray actor a worker.

A mask that exists is whole. So the masks are all the state there is, and a new attempt skips their images.
"""

import logging
import os
import re
import socket
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

import ray
import torch

from dpl_core.data.check.prediction import model_files, require_prediction_paths
from dpl_core.data.formats.listing import Listing, is_accessible
from dpl_core.disk import exists
from dpl_core.errors import InputError, InterruptionError, WorkError
from dpl_core.model.load import Model, load_model
from dpl_core.model.predict import images_to_predict, mask_path, write_masks
from dpl_core.spec.buckets import as_path
from dpl_core.spec.documents import validate
from dpl_core.spec.prediction import MASKS, Prediction
from dpl_core.store.files import file_digest, read_json, write_json
from dpl_core.store.leases import require_lease
from dpl_core.store.models import read_description
from dpl_core.tasks.progress import SECONDS_BETWEEN_EVENTS
from workers.attempt import MOUNT_ADVICE, Attempt
from workers.failures import logged_failure
from workers.logs import log_to
from workers.nodes import require_assigned_gpu

logger = logging.getLogger(__name__)

FORMAT = 1
MAX_CHUNK = 64
MAX_PROBLEMS = 100  # The result lists this many, since every list of jobs carries it. The log has them all.
POLL_SECONDS = 1.0


def drive_prediction(attempt: Attempt) -> None:
    prediction, folder = validate(Prediction, attempt.document), attempt.job_folder
    require_prediction_paths(prediction, attempt.data_roots)
    images, masks = _fixed_images(prediction, attempt), folder.path / MASKS
    todo = [name for name in images.names if not exists(mask_path(masks, name))]
    total, earlier = len(images.names), len(images.names) - len(todo)
    logger.info("Predicting %d image(s); %d have their masks already", len(todo), earlier)
    folder.events.report_progress("starting workers", earlier / total, earlier, total, waiting=True)

    problems: list[str] = []
    began = emitted_at = 0.0
    with closing(_outcomes(prediction, attempt, Listing(images.folder, todo))) as outcomes:
        for count, problem in enumerate(outcomes, start=1):
            if problem:
                logger.warning("%s", problem)
                problems.append(problem)
            now, done = time.monotonic(), earlier + count
            began = began or now  # The clock starts after the first image, which waited for the workers.
            if done == total or now - emitted_at >= SECONDS_BETWEEN_EVENTS:
                eta = round((now - began) / (count - 1) * (total - done)) if count > 1 else None
                figures = {"step": done, "steps": total, "fraction": done / total, "eta_seconds": eta}
                folder.events.append("progress", stage="predicting", **figures)
                emitted_at = now

    problems.sort()
    if len(problems) == total:
        _manifest(attempt).unlink()  # Nothing has been done, so a resumed job may list the images anew.
        raise InputError(f"none of the {total:,} image(s) could be segmented", *problems[:5])
    require_lease(folder.lease)
    for draft in masks.rglob(f".{'[0-9a-f]' * 32}.*"):  # A killed worker may have left one.
        draft.unlink(missing_ok=True)
    result = {
        "format": FORMAT,
        "name": prediction.name,
        "classes": read_description(prediction.model).classes,
        "images": total - len(problems),
        "unreadable": len(problems),
        "problems": problems[:MAX_PROBLEMS],
    }
    write_json(folder.result, result)


def _manifest(attempt: Attempt) -> Path:
    return attempt.job_folder.manifests / "prediction.json"


def _fixed_images(prediction: Prediction, attempt: Attempt) -> Listing:
    """Lists the images the first time. Later it returns that list, and refuses a model that has changed."""
    file = _manifest(attempt)
    model = [file_digest(path) for path in model_files(prediction.model, dual=prediction.dual)]
    if not exists(file):
        attempt.job_folder.events.report_progress("listing the images", 0.0)
        found = images_to_predict(prediction.images, attempt.data_roots)
        if odd := [name for name in found.names if re.search(r"[\n\ud800-\udfff]", name)]:
            raise InputError(
                f"images: {len(odd):,} name(s) such as {odd[0]!a} have a line break or are not UTF-8, "
                "so their masks could not be downloaded; rename them"
            )
        write_json(file, {"model": model, "names": found.names, "folder": str(found.folder)})
    fixed = read_json(file)
    if fixed["model"] != model:
        raise InputError(
            f"model: {prediction.model} has changed since the prediction began. "
            "Restore it and resume, or submit a new prediction."
        )
    return Listing(as_path(fixed["folder"]), fixed["names"])


def _outcomes(prediction: Prediction, attempt: Attempt, images: Listing) -> Generator[str | None, None, None]:
    """Yields for each image, as a worker finishes it, None or why it has no mask."""
    placement, names = attempt.placement, images.names
    size = max(1, min(MAX_CHUNK, len(names) // placement.workers))
    chunks = (Listing(images.folder, names[start : start + size]) for start in range(0, len(names), size))
    ray.init(address="auto", ignore_reinit_error=True)
    actor = ray.remote(num_cpus=placement.cpus, num_gpus=int(placement.device == "cuda"))(Predictor)
    workers = [actor.remote(prediction, attempt) for _ in range(min(placement.workers, len(names)))]
    busy = {worker.predict.remote(next(chunks)): worker for worker in workers}
    try:
        while busy:
            require_lease(attempt.own.lease)
            for stream in ray.wait(list(busy), timeout=POLL_SECONDS)[0]:
                if (outcome := next(stream, None)) is not None:
                    yield ray.get(outcome)
                    continue
                worker = busy.pop(stream)
                if chunk := next(chunks, None):
                    busy[worker.predict.remote(chunk)] = worker
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayActorError:
        raise InterruptionError("a prediction worker died") from None
    finally:
        for worker in workers:
            ray.kill(worker)


class Predictor:
    """One worker, which keeps its model loaded from one chunk of images to the next."""

    def __init__(self, prediction: Prediction, attempt: Attempt) -> None:
        self.prediction, self.attempt = prediction, attempt

    def predict(self, images: Listing) -> Iterator[str | None]:
        prediction, attempt = self.prediction, self.attempt
        try:
            self._require_access(images)
            masks = attempt.folder / MASKS
            for outcome in write_masks(
                self.model, images, masks, dual=prediction.dual, scale=prediction.scale
            ):
                yield outcome
                require_lease(attempt.own.lease)
            self._require_access(images)
        except (InputError, WorkError):
            raise
        except Exception as error:
            raise logged_failure(error) from None

    @cached_property
    def model(self) -> Model:
        """It is loaded on first use, since Ray reports any error of a constructor as the actor's death."""
        attempt = self.attempt
        log_to(attempt.job_folder.log)
        require_assigned_gpu(attempt.placement)
        torch.set_num_threads(max(1, attempt.placement.cpus))
        gpus, node = [str(gpu) for gpu in ray.get_gpu_ids()], ray.util.get_node_ip_address()
        attempt.job_folder.events.append("worker_started", gpus=gpus, node=node, pid=os.getpid())
        return load_model(self.prediction.model, attempt.placement.device)

    def _require_access(self, images: Listing) -> None:
        """Blames the node, and not each image, for a folder that is not mounted there or has gone."""
        for path in (self.attempt.own.file, self.prediction.model, images.folder):
            if not is_accessible(path):
                raise WorkError(f"node {socket.gethostname()} cannot use {path}. {MOUNT_ADVICE}")
