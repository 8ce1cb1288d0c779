"""Checking a job's files on the driver's node."""

import socket

from dpl_core.data.check.job import JobData, path_problems
from dpl_core.data.check.manifest import fixed_data
from dpl_core.errors import InputError
from dpl_core.run import check_progress
from dpl_core.spec.job import Job
from workers.attempt import MOUNT, Attempt
from workers.stalls import ending_if_stalled


def checked_data(job: Job, attempt: Attempt) -> JobData:
    folder, roots = attempt.job_folder, attempt.data_roots
    with ending_if_stalled(attempt):
        if not attempt.single_machine and (problems := path_problems(job, roots)):  # The service saw them.
            raise InputError(*(f"on node {socket.gethostname()}, {problem}" for problem in problems), MOUNT)
        return fixed_data(job, folder, roots, check_progress(folder.events.append))
