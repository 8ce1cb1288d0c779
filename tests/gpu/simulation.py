"""A simulated CUDA device: tensors that claim to be on it, hold CPU tensors, and refuse to mix with those.

It finds tensors on the wrong device or in the wrong precision, and says nothing of kernels, memory or speed.
It changes torch for the whole process, through private interfaces.
"""

import copy
import ctypes
import subprocess
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils import cpp_extension
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_any_only, tree_map_only

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
INDEXING = ("aten::index", "aten::index_put", "aten::index_put_")  # A GPU's tensor takes the CPU's indexes.


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, content):
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset()}
        return torch.Tensor._make_wrapper_subclass(
            cls, content.shape, **layout, dtype=content.dtype, device="cuda:0"
        )

    def __init__(self, content):
        self.content = content

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, args, kwargs or {})

    def __deepcopy__(self, memo):
        memo[id(self)] = twin = self.detach().clone().requires_grad_(self.requires_grad)
        vars(twin).update(copy.copy(vars(self)) | {"content": twin.content})
        return twin

    def __repr__(self):
        return f"OnDevice({self.content})"

    def tolist(self):
        return self.content.tolist()


class Simulation(TorchDispatchMode):
    """Also sees the operators that have no tensor on the device yet, such as `torch.zeros(device="cuda")`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE):
            return compute(operator, args, kwargs or {})
        with self:  # Inference mode passes such operators on whole, and their parts must come back here.
            return operator._op_dk(COMPOSITE, *args, **(kwargs or {}))


def compute(operator, args, kwargs):
    has_device_input = tree_any_only(OnDevice, lambda _: True, (args, kwargs))
    ends_on_device = kwargs["device"].type == "cuda" if kwargs.get("device") else has_device_input
    if not (has_device_input or ends_on_device):
        return operator(*args, **kwargs)
    if has_device_input:
        require_one_device(operator, args, kwargs)
    cpu_args, cpu_kwargs = tree_map_only(OnDevice, lambda tensor: tensor.content, (args, kwargs))
    with torch._C._DisableAutocast():
        outputs = operator(
            *cpu_args, **cpu_kwargs | ({"device": torch.device("cpu")} if kwargs.get("device") else {})
        )
    changes_view = torch.Tag.inplace_view in operator.tags
    returns = operator._schema.returns
    if returns and returns[0].alias_info and returns[0].alias_info.is_write and not changes_view:
        return kwargs.get("out", args[0])
    if not ends_on_device:
        return outputs
    if not (operator.is_view or changes_view):
        return tree_map_only(torch.Tensor, OnDevice, outputs)
    with torch.inference_mode(args[0].is_inference()):
        views = tree_map_only(torch.Tensor, OnDevice, outputs)
    return return_and_correct_aliasing(operator, args, kwargs, views)


def require_one_device(operator, args, kwargs):
    name = operator._schema.name
    if name == "aten::copy_" or (name in INDEXING and isinstance(args[0], OnDevice)):
        return
    if tree_any_only(
        torch.Tensor, lambda each: each.ndim > 0 and not isinstance(each, OnDevice), (args, kwargs)
    ):
        raise RuntimeError(f"{name} was given tensors of the CPU and of the GPU")


def attention(queries, keys, values, **_):
    """torch would ask the card which of its fused kernels to use."""
    scores = queries @ keys.transpose(-1, -2) / queries.shape[-1] ** 0.5
    return scores.float().softmax(-1).to(values.dtype) @ values


def build_stand_in(folder):
    library = folder / "no_driver.so"
    paths = [
        *(f"-I{path}" for path in cpp_extension.include_paths()),
        *(f"-L{path}" for path in cpp_extension.library_paths()),
    ]
    source = Path(__file__).with_name("no_driver.cpp")
    subprocess.run(
        ["g++", "-std=c++20", "-fPIC", "-shared", source, *paths, "-lc10", "-ltorch_cpu", "-o", library],
        check=True,
    )
    return library


def simulate(library, capability):
    """From now on, this process has one GPU of that compute capability, whose memory is never used up."""
    card = SimpleNamespace(name="a simulated GPU", total_memory=80e9, major=capability, minor=0)
    answers = {
        "is_available": True,
        "current_device": 0,
        "get_arch_list": [f"sm_{capability}0"],
        "get_device_capability": (capability, 0),
        "get_device_properties": card,
        "is_current_stream_capturing": False,
        "max_memory_allocated": 0,
        "get_rng_state": torch.zeros(1),
        **dict.fromkeys(
            ["_lazy_init", "empty_cache", "reset_peak_memory_stats", "synchronize", "set_rng_state"]
        ),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.accelerator.is_available = lambda: False  # So the loader pins no memory.
    torch.accelerator.current_accelerator = lambda *_, **__: None
    torch.nn.functional.scaled_dot_product_attention = attention
    torch.backends.cudnn.enabled = False
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch._C._set_only_lift_cpu_tensors(True)  # So `torch.tensor(device="cuda")` copies through an operator.
    ctypes.CDLL(str(library)).replace_cuda()
    Simulation().__enter__()
