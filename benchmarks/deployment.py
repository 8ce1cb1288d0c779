"""Accuracy against time a frame, on one thread: `python benchmarks/deployment.py JOB MODEL...`.

Each model runs in PyTorch, and in ONNX Runtime with float and with 8-bit weights, on the job's test set. They
take turns at each frame, so the machine's drift falls on all alike. Times are medians of processor time.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from dpl_core import load_model
from dpl_core.data.check.job import check_job
from dpl_core.data.sets import Labels
from dpl_core.method.metrics import confusion_matrix, mean_iou, overlaps
from dpl_core.model.export import export_onnx
from dpl_core.spec.documents import read_job
from dpl_core.store.models import SEGMENTER_FILE


def measure(folder: Path, test: Labels, scratch: Path) -> None:
    model, options = load_model(folder, "cpu"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ways, files = {"PyTorch": model.predict}, {"PyTorch": folder / SEGMENTER_FILE}
    for name, int8 in {"ONNX": False, "ONNX, int8": True}.items():
        files[name] = scratch / f"{int8}.onnx"
        print(folder, name, export_onnx(model, files[name], int8=int8), flush=True)
        session = onnxruntime.InferenceSession(files[name], options)
        ways[name] = lambda image, session=session: session.run(None, {"images": image[None]})[0][0]
    classes = len(model.classes)
    confusions = {name: np.zeros((classes, classes + 1), np.int64) for name in ways}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for index in range(len(test.images)):
        image, labels = model.read(test.images.paths(index)[0]), test.read(index)
        for name, predict in ways.items():
            started = time.thread_time()
            mask = predict(image)
            seconds[name].append(time.thread_time() - started)
            confusions[name] += confusion_matrix(labels, mask, classes)
    for name in ways:
        miou, megabytes = (
            mean_iou(overlaps(confusions[name]), range(classes)),
            files[name].stat().st_size / 1e6,
        )
        milliseconds = 1000 * np.median(seconds[name])
        print(f"{folder}, {name}: {miou:.2f} mIoU, {milliseconds:.0f} ms, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    test = check_job(read_job(Path(sys.argv[1]))).data().test
    assert test, "the job needs a test block"
    with tempfile.TemporaryDirectory() as scratch:
        for model in sys.argv[2:]:
            measure(Path(model), test, Path(scratch))
