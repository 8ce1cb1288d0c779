"""Tests a machine's device on generated scenes. It needs no data, download or server."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import nn

from dpl_core.bench.estimate import peak_process_memory
from dpl_core.data.check.job import check_job
from dpl_core.data.scenes import CLASSES, write_scenes
from dpl_core.errors import StoppedError, WorkError, explained
from dpl_core.networks.kernels import autocast
from dpl_core.plan.compile import Plan
from dpl_core.plan.resolve import resolve_plan
from dpl_core.plan.short import cost_group, short_plan
from dpl_core.plan.stages import TrainSegmenter, is_training
from dpl_core.spec.documents import Document, resolve_job
from dpl_core.store.keys import with_inputs
from dpl_core.store.models import SEGMENTER_FILE
from dpl_core.store.stages import Store
from dpl_core.tasks.dry_run import find_fit
from dpl_core.tasks.runner import run_stage
from dpl_core.tasks.train_segmenter import segmenter_spec
from dpl_core.training.devices import device_name, hardware_of, local_device, training_precision
from dpl_core.training.distributed import ProcessGroup
from dpl_core.training.fitting import PLAIN
from dpl_core.training.nvidia import driver_version

CPU = torch.device("cpu")
SMALL_NETWORKS = {"convolutions": "test_resnet", "a transformer": "test_vit"}
LOSS_TOLERANCE, GRADIENT_TOLERANCE = (
    0.02,
    0.5,
)  # bfloat16 alone moves a random network's gradients by a fifth.
STEPS, PAUSE_STEP = 6, 3
PRESETS = {
    "cuda": ("compact", "auto", "paper-resnet101", "vfm-uda", "paper-vgg16", "bdl"),
    "other": ("compact", "auto"),
}
FULL_SIZES = {"cuda": (2048, 1024), "other": (480, 360)}
MOST_SECONDS = 300  # No stage is begun after this, so that a slow card ends within 8 minutes.
REINSTALL = "Reinstall torch and the driver; if that does not help, the hardware may be faulty."


class Check(NamedTuple):
    name: str
    ok: bool
    detail: str


def run_checks(wanted: str) -> Iterator[Check]:
    """Yields each check as it ends. A failure's detail names its remedy."""
    deadline = time.monotonic() + MOST_SECONDS
    try:
        device = local_device(wanted)
    except WorkError as error:
        yield Check("device", False, str(error))
        return
    yield Check("device", True, _describe(device))
    kind = "cuda" if device.type == "cuda" else "other"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_scenes(folder / "small", train=4, test=0, size=(96, 64))
        write_scenes(folder / "full", train=3, test=0, size=FULL_SIZES[kind])
        checks: dict[str, Callable[[], str]] = {
            f"agreement on {name}": partial(_agreement, _small_stage(folder, backbone), device)
            for name, backbone in SMALL_NETWORKS.items()
        }
        checks["pause and resume"] = partial(
            _pause_and_resume, _small_stage(folder, "test_resnet"), folder, device
        )
        for preset in PRESETS[kind]:
            checks[f"preset {preset}"] = partial(_preset, preset, folder / "full", device, deadline)
        for name, check in checks.items():
            try:
                yield Check(name, True, check())
            except Exception as error:  # One failure must not hide the other checks.
                yield Check(name, False, str(explained(error)))


def _describe(device: torch.device) -> str:
    precision = str(training_precision(device)).removeprefix("torch.")
    detail = f"{device_name(device)}; torch {torch.__version__} trains in {precision}"
    if device.type != "cuda":
        return detail
    card = torch.cuda.get_device_properties(device)
    capability = f"compute capability {card.major}.{card.minor}"
    return f"{detail}; {card.total_memory / 1e9:.0f} GB, {capability}, driver {driver_version()}"


def _plan(scenes: Path, device: torch.device, settings: Document) -> Plan:
    source = {"images": scenes / "source/images", "labels": scenes / "source/labels"}
    job = resolve_job(
        {"classes": CLASSES, "source": source, "target": {"images": scenes / "target/images"}, **settings}
    )
    return resolve_plan(job, check_job(job).data(), partial(hardware_of, device, torch.get_num_threads()))[0]


def _small_stage(folder: Path, backbone: str) -> TrainSegmenter:
    settings = {"preset": "smoke", "segmenter": {"backbone": backbone}, "steps": {"source": STEPS}}
    return _plan(folder / "small", CPU, settings).adaptation.rounds[0].source_model


def _agreement(stage: TrainSegmenter, device: torch.device) -> str:
    """Compares one step in the device's training precision with the CPU's in float32."""
    outcomes = []  # The stage's seed gives both the same weights and batch.
    for where, precision in ((CPU, torch.float32), (device, training_precision(device))):
        spec, *_ = segmenter_spec(stage, Store(Path()), ProcessGroup(where))
        objective, [batch] = spec.objective, spec.batches(range(1))
        for layer in objective.modules():
            if isinstance(layer, nn.Dropout2d):  # Each kind of device draws other random numbers.
                layer.eval()
        with autocast(where, precision):
            loss = objective(batch, 0)["source"]
        gradients = torch.autograd.grad(loss, [each for each in objective.parameters() if each.requires_grad])
        outcomes.append((loss.item(), torch.cat([each.flatten().cpu() for each in gradients])))
    (expected, wanted), (got, found) = outcomes
    loss_error, gradient_error = abs(got / expected - 1), float((found - wanted).norm() / wanted.norm())
    detail = f"the loss is {loss_error:.2%} from float32 on the CPU, and the gradients {gradient_error:.1%}"
    if not (loss_error <= LOSS_TOLERANCE and gradient_error <= GRADIENT_TOLERANCE):
        raise WorkError(f"{detail}, which is too far. {REINSTALL}")
    return detail


def _pause_and_resume(stage: TrainSegmenter, folder: Path, device: torch.device) -> str:
    group, paused, unbroken = ProcessGroup(device), Store(folder / "paused"), Store(folder / "unbroken")
    steps: list[int] = []

    def pause(done: int, *_: object) -> None:
        if done == PAUSE_STEP:
            raise StoppedError

    with suppress(StoppedError):
        run_stage(stage, paused, group, pause)
    run_stage(stage, paused, group, lambda done, *_: steps.append(done))
    run_stage(stage, unbroken, group)
    if steps[:1] != [PAUSE_STEP + 1]:
        raise WorkError(f"the checkpoint was not read back. Check the disk of {tempfile.gettempdir()}.")
    ours, theirs = (
        torch.cat(
            [each.flatten().float() for each in load_file(store.folder(stage.key) / SEGMENTER_FILE).values()]
        )
        for store in (paused, unbroken)
    )
    error = float((ours - theirs).norm() / theirs.norm())
    if not error <= LOSS_TOLERANCE:  # A GPU does not repeat itself exactly.
        raise WorkError(f"the resumed weights are {error:.1%} from an unbroken run's. {REINSTALL}")
    return f"training went on from step {PAUSE_STEP}, and ended {error:.2%} from an unbroken run"


def _preset(preset: str, scenes: Path, device: torch.device, deadline: float) -> str:
    """Takes a few steps of each kind of the preset's trainings at full size, with random weights."""
    stages = short_plan(_plan(scenes, device, {"preset": preset, "guard": False}), steps=2).stages
    trainings = {cost_group(stage): stage for stage in reversed(stages) if is_training(stage)}
    needed, slowest, peak, leanest = with_inputs(trainings.values()), 0.0, 0, PLAIN
    with tempfile.TemporaryDirectory() as scratch:
        for stage in needed:
            if time.monotonic() > deadline:
                return "NOT TRIED to its end, for lack of time; `dpl plan` profiles a job of this preset"
            marks: list[float] = []

            def mark(*_: object, marks: list[float] = marks) -> None:
                if device.type == "cuda":
                    torch.cuda.synchronize(device)
                marks.append(time.perf_counter())

            if device.type == "cuda":
                leanest = max(leanest, find_fit(stage, Store(Path(scratch)), device, mark))
                peak = max(peak, torch.cuda.max_memory_allocated(device))
            else:
                run_stage(stage, Store(Path(scratch)), ProcessGroup(device), mark)
                peak = peak_process_memory()
            if is_training(stage):
                slowest = max(slowest, marks[-1] - marks[-2])
    return f"at most {peak / 1e9:.1f} GB and {slowest:.2f} s a step, as {leanest}"
