"""Checking a job's files on the driver's node."""

import pickle
import socket
from collections.abc import Iterable
from importlib.metadata import version

from dpl_core.data.check import JobData, check_job, path_problems
from dpl_core.data.fingerprint import fingerprint
from dpl_core.errors import InputError
from dpl_core.plan.spec import Job
from dpl_core.plan.start import file_digest
from dpl_core.run import check_progress
from dpl_core.store.events import EventLog
from dpl_core.store.files import replacing
from dpl_core.store.models import SEGMENTER_FILE
from workers.attempt import MOUNT, Attempt
from workers.stalls import ending_if_stalled


def checked_data(job: Job, attempt: Attempt) -> JobData:
    """Reading every file can take minutes, so the findings are kept for as long as none changes."""
    folder, roots = attempt.job_folder, attempt.data_roots
    with ending_if_stalled(attempt):
        if problems := path_problems(job, roots):  # The service saw them at submission.
            here = [f"on node {socket.gethostname()}, {problem}" for problem in problems]
            raise InputError(*(problems if attempt.single_machine else [*here, MOUNT]))
        state = fingerprint(job, roots)
        kept = folder.path / ".checks" / f"{version('dpl-service')}-{state}.pickle"
        if state and kept.exists():
            return pickle.loads(kept.read_bytes())
        data = check_job(job, roots, check_progress(folder.events.append)).data()
        if state:
            with replacing(kept) as draft:
                draft.write_bytes(pickle.dumps(data))
        return data


def require_same_data(events: EventLog, inputs: Iterable[tuple[Job, JobData]]) -> None:
    """Other training data means other stages: unasked, an attempt would throw away all that was trained."""
    digests: dict[str, list[str]] = {"source": [], "target": [], "segmenter.weights": []}
    files = set()
    for job, data in inputs:
        digests["source"] += [data.source.images.digest, data.source.digest]
        digests["target"] += [data.target.digest]
        if weights := job.segmenter.weights:
            files.add(weights / SEGMENTER_FILE if weights.is_dir() else weights)
    digests["segmenter.weights"] += map(file_digest, sorted(files))

    earlier, refused = digests, None
    for _, event in events.read():
        if event["type"] == "data_read":
            earlier, refused = event["digests"], None
        elif event["type"] == "data_refused":
            refused = event["digests"]
    if digests not in (earlier, refused):  # Refused and resumed all the same, the new data is wanted.
        events.append("data_refused", digests=digests)
        changed = " and ".join(name for name in digests if digests[name] != earlier[name])
        raise InputError(
            f"{changed}: the files have changed since the job began. Restore them and resume the job to keep "
            "its progress, or resume it as it is to start again on the new data."
        )
    events.append("data_read", digests=digests)
