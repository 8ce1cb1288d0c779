"""Reads checkpoints from before torch 1.6, such as the papers' authors released, without running their code.

torch reads that format only in a way that can run any code. The format is five pickles, and then the bytes of
each storage. Here the pickles yield plain records, of which the tensors are made afterwards.
"""

import pickle
import tempfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_START = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)  # The first pickle is torch's magic number.
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _View(NamedTuple):
    """Where a tensor lies in its storage."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, types: dict[str, torch.dtype]) -> None:
        """`types` is given the type of each storage that the pickle names."""
        super().__init__(file, encoding="utf-8")
        self.types = types

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *parts: _View(*parts[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in _STORAGES:
                return name

        class Skipped(dict[Any, Any]):
            """Stands in for any other object, such as a training's options, and is never imported or run."""

            def __init__(self, *_: object) -> None:
                super().__init__()

        return Skipped

    def persistent_load(self, pid: Any) -> str:
        _, kind, key, _device, _count, *part_of_another = pid
        if any(part_of_another):
            raise pickle.UnpicklingError("its storages overlap")
        self.types[key] = _STORAGES[kind]
        return key


@contextmanager
def in_todays_format(path: Path) -> Iterator[Path]:
    """Yields the path itself or, for an old checkpoint, a temporary copy that torch can load safely."""
    with path.open("rb") as file:
        is_old = file.read(len(_START)) == _START
        tensors = _read(file, path.stat().st_size) if is_old else None
    if tensors is None:
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        torch.save(tensors, copy := Path(scratch, "checkpoint.pth"))
        yield copy


def _read(file: BinaryIO, size: int) -> dict[str, Any]:
    """Returns the tensors at the top of a checkpoint or one level down, as under `state_dict`."""
    types: dict[str, torch.dtype] = {}
    storages: dict[str, Tensor] = {}

    def tensors(saved: Any, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, each in saved.items() if isinstance(saved, dict) else ():
            if not isinstance(name, str):
                continue
            if isinstance(each, _View):
                found[name] = storages[each.storage].as_strided(each.shape, each.strides, each.offset)
            elif depth and (inner := tensors(each, depth - 1)):
                found[name] = inner
        return found

    # A damaged length asks for any amount of memory, which must not be reported as a lack of it.
    with suppress(TypeError, AttributeError, OverflowError, MemoryError):
        _protocol, _system, saved, keys = (_Unpickler(file, types).load() for _ in range(4))
        for key in keys:
            count = file.read(8)
            length = int.from_bytes(count, "little") * types[key].itemsize
            if len(count) < 8 or file.tell() + length > size:
                raise pickle.UnpicklingError("it is cut short")
            content = bytearray(file.read(length))
            storages[key] = torch.frombuffer(content, dtype=types[key]) if length else torch.empty(0)
        return tensors(saved, depth=1)
    raise pickle.UnpicklingError("it is damaged")
