"""`python -m tests.service.isolated_run SCENES FOLDER`: runs jobs, and prints what the service did."""

import json
import sys
from pathlib import Path

import psutil

from tests.helpers import scene_job
from tests.service.serving import ENDED, living, serve

if __name__ == "__main__":
    scenes, folder = map(Path, sys.argv[1:])
    listening, processes = set(), set()
    with serve(folder / "home", scenes, "--gpus=0") as service:

        def watch(job):
            # The namespace has no sockets but the service's.
            listening.update(
                each.laddr.ip for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN
            )
            processes.update(service.family())
            return job

        job_id = service.submit(scene_job(scenes, resources={"workers": 2}))
        state = service.until(job_id, lambda job: watch(job)["state"] in ENDED)["state"]
        endless = service.submit(scene_job(scenes, steps={"source": 10**7}))  # Ctrl-C comes in mid-training.
        service.until(endless, lambda job: (watch(job)["progress"] or {}).get("stage") == "source")
    seen = {"state": state, "listening": sorted(listening), "processes": len(processes)}
    print(
        json.dumps(
            {**seen, "left": list(map(str, living(processes))), "exit_status": service.process.returncode}
        )
    )
