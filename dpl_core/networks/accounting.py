"""Finds missing and surplus tensors when timm loads a backbone from a file.

timm translates the layouts of many publishers, but whenever it drops a classifier it also passes over missing
and surplus tensors, and does not return their names. torch's hooks see them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

Load = tuple[nn.Module, Any]  # A module, and torch's `missing_keys` and `unexpected_keys` for its load.

_NEVER_READ = ("attn_pool", "fc_norm", "num_batches_tracked")


@contextmanager
def recorded_loads() -> Iterator[list[Load]]:
    """Records `load_state_dict` on the modules built meanwhile. A whole network comes after its parts."""
    loads: list[Load] = []
    with ExitStack() as hooks:

        def watch(parent: nn.Module, *_: Any) -> None:
            hooks.enter_context(
                parent.register_load_state_dict_post_hook(lambda module, keys: loads.append((module, keys)))
            )

        hooks.enter_context(register_module_module_registration_hook(watch))
        yield loads


def loading_faults(backbone: nn.Module, loads: list[Load]) -> list[str]:
    """Says what is wrong with a backbone that was cut from the last network in `loads`."""
    tensors = backbone.state_dict(keep_vars=True)
    faults = {"are not finite": [name for name, tensor in tensors.items() if not tensor.isfinite().all()]}
    if loads:  # timm reads JAX's .npz files by itself, and raises if they lack a tensor.
        network, keys = loads[-1]
        kept = set(map(id, tensors.values()))  # By identity, since cutting renames them.
        names = {name for name, tensor in network.state_dict(keep_vars=True).items() if id(tensor) in kept}
        parts = {name.partition(".")[0] for name in names}
        faults["are missing"] = [name for name in keys.missing_keys if name in names and _is_read(name)]
        # A classifier lies beside the backbone's parts, while a deeper network's blocks lie within them.
        faults["are of a larger network"] = [
            name for name in keys.unexpected_keys if name.partition(".")[0] in parts and _is_read(name)
        ]
    return [f"{len(names)} tensor(s) {fault}, such as {names[0]}" for fault, names in faults.items() if names]


def _is_read(name: str) -> bool:
    return not name.startswith(_NEVER_READ) and not name.endswith(_NEVER_READ)
