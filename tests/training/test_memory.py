from types import SimpleNamespace

import pytest

from dpl_core.errors import InputError
from dpl_core.training.memory import require_room
from tests.helpers import CPU, finish, plan_of, scene_job

HUGE = {"batch": 4096, "crop": [8192, 8192]}


def test_a_batch_that_cannot_fit_is_refused_before_any_is_made(scenes, tmp_path, monkeypatch):
    monkeypatch.delattr("dpl_core.training.batches.Batches.over")
    with pytest.raises(InputError, match=r"4096 crops of 8192x8192 need over .* Lower training\.batch or"):
        finish(scene_job(scenes, training=HUGE), tmp_path)


def test_a_translator_is_judged_by_each_workers_share(scenes):
    stages = plan_of(scene_job(scenes, translator={"batch": 4096, "crop": [8192, 512]})).stages
    with pytest.raises(InputError, match=r"Lower translator\.batch or translator\.crop"):
        require_room(stages, CPU)
    require_room(stages, SimpleNamespace(device=CPU.device, world_size=1024))
