"""Says why torch cannot use this machine's NVIDIA GPU, and what would mend that."""

import os
import re
import shutil
import subprocess

import torch

OLDEST_DRIVERS = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
OTHER_BUILD = "install a build of torch for it from pytorch.org"


def gpu_problem(*, is_expected: bool = False) -> str | None:
    """Returns None if torch can use the GPU, or if there is none and none `is_expected`."""
    if torch.cuda.is_available():
        cause = _missing_kernels()
    elif (driver := driver_version()) or is_expected:
        cause = _why_unseen(driver)
    else:
        cause = None
    return cause and f"there is a GPU, but torch cannot use it: {cause}. Or set 'resources.device: cpu'."


def driver_version() -> str | None:
    """Returns the version of the driver of a GPU that this process may use, or None without one."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    found = re.match(r"\d+\.[\d.]+", subprocess.run(query, capture_output=True, text=True, timeout=60).stdout)
    return found[0] if found else None


def _missing_kernels() -> str | None:
    major, minor = torch.cuda.get_device_capability()
    built = [
        (kind, int(number))
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    # Machine code runs on later cards of its own generation, and PTX ("compute") on all later ones.
    usable = (
        number <= 10 * major + minor and (kind == "compute" or number // 10 == major)
        for kind, number in built
    )
    if not built or any(usable):
        return None
    return (
        f"torch {torch.__version__} has no kernels for compute capability {major}.{minor}, so {OTHER_BUILD}"
    )


def _why_unseen(driver: str | None) -> str:
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built for CPUs only, so {OTHER_BUILD}"
    oldest = OLDEST_DRIVERS.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver and int(driver.partition(".")[0]) < oldest:
        return (
            f"CUDA {torch.version.cuda} needs driver {oldest} or later, and this is {driver}. "
            f"Update the driver, or {OTHER_BUILD}"
        )
    return "CUDA does not start. See that `nvidia-smi` works, and that LD_LIBRARY_PATH leads to libcuda.so"
