"""`make soak SEED=0`: ten jobs under twenty random kills. It fails unless all end as unbroken runs do."""

import random
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from dpl_core.data.scenes import write_scenes
from tests.helpers import finish, one_thread, scene_job, wait_for, weight_digests
from tests.service import serving
from tests.service.serving import living, send, serve
from workers.telemetry import turn_off_telemetry

JOBS, KILLS = 10, 20
PARTS = {
    "a worker": serving.WORKER,
    "a driver": serving.DRIVER,
    "Train's controller": serving.TRAIN_CONTROLLER,
    "the raylet": serving.RAYLET,
    "the GCS": serving.GCS,
    "the Ray head": serving.RAY_HEAD,
    "MLflow": serving.MLFLOW,
}
VICTIMS = [*PARTS, "a worker", "a worker", "a driver", "the API", "everything"]


def let_jobs_get_further(service, ids):
    """Without this, the kills could use up a job's five tries, and the service would rightly give it up."""

    def furthest(job_id):
        return max((event.get("fraction", 0) for _, event in service.folder(job_id).events.read()), default=0)

    before = {job_id: furthest(job_id) for job_id in ids if service.job(job_id)["attempts"]}
    wait_for(lambda: all(share == 1 or furthest(job_id) > share for job_id, share in before.items()))


def soak(seed, folder):
    chance, scenes, seen = random.Random(seed), folder / "scenes", set()
    write_scenes(scenes, train=7, test=5, size=(121, 83))
    steps = dict.fromkeys(("source", "translator", "pretrain", "warmup", "dpit", "round"), 100)
    settings = {"steps": steps, "checkpoint_steps": 10, "resources": {"cpus": 1, "side_by_side": False}}
    documents = [scene_job(scenes, seed=number, **settings) for number in range(JOBS)]
    with ExitStack() as stack:
        service = stack.enter_context(serve(folder / "home", scenes, "--gpus=0"))
        ids = list(map(service.submit, documents))
        for number in range(1, KILLS + 1):
            victim = chance.choice(VICTIMS)
            if number % 3 != 1:  # Else it may strike while things are still starting.
                let_jobs_get_further(service, ids)
            time.sleep(chance.uniform(0, 10))
            seen.update(service.family())
            if victim in PARTS:
                found = wait_for(lambda service=service, part=PARTS[victim]: service.named(part))
                send([found[-1]] if number % 2 else [found[0]])
            else:
                send(service.family()[: 1 if victim == "the API" else None])
                service.process.wait()
                service = stack.enter_context(serve(folder / "home", scenes, "--gpus=0"))
            states = [service.job(job_id)["state"] for job_id in ids]
            print(f"Kill {number}: {victim}; {states.count('succeeded')} succeeded so far", flush=True)
            assert states.count("succeeded") < JOBS, "the jobs ended before the kills did"
        weights = [service.weights(job_id, seconds=1800) for job_id in ids]
        print(f"All {JOBS} succeeded, in {sum(service.job(job_id)['attempts'] for job_id in ids)} attempts")
        service.wait_until_idle()
        with suppress(psutil.Error):
            seen.update(service.family())
    assert not living(seen), living(seen)
    print(f"None of {len(seen)} processes is left")
    with one_thread():
        for number, document in enumerate(documents):
            assert weights[number] == weight_digests(finish(document, folder / str(number)).folder.model)
    print("Each has the weights of an unbroken run")


if __name__ == "__main__":
    turn_off_telemetry()
    with tempfile.TemporaryDirectory() as scratch:
        soak(int(sys.argv[1]) if sys.argv[1:] else 0, Path(scratch))
