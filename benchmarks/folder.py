"""Times `dpl predict` against a script on ONNX Runtime: `python benchmarks/folder.py MODEL IMAGES`.

Each is a process of its own that reads the folder and writes its masks, on as many threads as torch takes.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

DPL = [sys.executable, "-m", "service.cli.main"]
SCRIPT = """
import sys
from pathlib import Path
import numpy as np, onnxruntime
from PIL import Image

graph, images, out, threads = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(graph, options)
for file in Path(images).iterdir():
    [[mask]] = session.run(None, {"images": np.asarray(Image.open(file).convert("RGB"))[None]})
    Image.fromarray(mask).save(Path(out, file.stem + ".png"))
"""


def seconds_of(*command: object) -> float:
    started = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.monotonic() - started


def main(model: Path, images: Path, scratch: Path) -> None:
    graph, threads = scratch / "model.onnx", torch.get_num_threads()
    seconds_of(*DPL, "export", model, "--out", graph, "--images", next(images.iterdir()))
    ours = seconds_of(*DPL, "predict", model, images, "--out", scratch / "masks")
    theirs = seconds_of(sys.executable, "-c", SCRIPT, graph, images, scratch, threads)
    count = len(list(images.iterdir()))
    print(f"{count} images, {threads} thread(s): dpl predict {ours:.1f} s, ONNX Runtime {theirs:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
