"""What every stage has: its inputs, and a key that hashes all that changes its result and nothing else."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, ClassVar

from pydantic import BaseModel

KEY_NAME = "key_name"  # In a renamed field's metadata: the name that stored keys have for it.

# A field that has a default enters a key only when it differs from that default. So adding a setting moves no
# stored stage, provided that its default means "as before" and never changes; presets are free to change.
# The fields below are the exceptions: stage store 1 hashed them at any value. Nothing is ever added here.
_ALWAYS_KEYED = {
    "Adversarial": "weight width learning_rate",
    "Architecture": "head early_stride",
    "Augmentation": "flip zoom colour",
    "Consistency": "teacher confidence class_mix colour mask",
    "Images": "stretch",
    "Label": "correction fusion",
    "Threshold": "max_images",
    "TrainSegmenter": "calibration shared_branch",
    "Training": "batch crop optimizer learning_rate head_multiplier bias_multiplier weight_decay tuned "
    "warmup_steps decay_power horizon drop_every class_balance rare_classes batch_norm",
    "TranslatorSettings": "network width batch crop learning_rate cycle_weight identity_weight flip pool",
    "Predictor": "weight",
}


@dataclass(frozen=True, eq=False)
class Stage:
    """One unit of work that is stored. Fields with `compare=False`, at any depth, stay out of its key."""

    version: ClassVar[int] = 1  # Raise a kind's version whenever its code starts to give other results.

    name: str = field(compare=False)

    @property
    def kind(self) -> str:
        return type(self).__name__

    @cached_property
    def recipe(self) -> dict[str, Any]:
        return {"kind": self.kind, "version": self.version, **_keyed_fields(self)}

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.recipe, sort_keys=True).encode()).hexdigest()[:32]

    def inputs(self) -> Iterator[Stage]:
        return _stages_within(self)


def with_inputs(wanted: Iterable[Stage]) -> tuple[Stage, ...]:
    """Orders the stages and all their inputs, each once and after everything that it needs."""
    ordered: dict[str, Stage] = {}

    def add(stages: Iterable[Stage]) -> None:
        for stage in stages:
            if stage.key not in ordered:
                add(stage.inputs())
                ordered[stage.key] = stage

    add(wanted)
    return tuple(ordered.values())


def _keyed_fields(instance: Any) -> dict[str, Any]:
    key_names = {}
    if isinstance(instance, BaseModel):
        defaults = {name: part.default for name, part in type(instance).model_fields.items()}
    else:
        defaults = {part.name: part.default for part in fields(instance) if part.compare}
        key_names = {part.name: part.metadata.get(KEY_NAME) for part in fields(instance)}
    always = _ALWAYS_KEYED.get(type(instance).__name__, "").split()
    return {
        key_names.get(name) or name: _keyed(value)
        for name, default in defaults.items()
        if (value := getattr(instance, name)) != default or name in always
    }


def _keyed(value: Any) -> Any:
    if isinstance(value, Stage):
        return value.key
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _keyed_fields(value)
    if isinstance(value, dict):
        return {name: _keyed(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_keyed(item) for item in value]
    # A default of 10 and a typed 10.0 are the same setting.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _stages_within(value: Any) -> Iterator[Stage]:
    if is_dataclass(value):
        value = tuple(getattr(value, part.name) for part in fields(value) if part.compare)
    if isinstance(value, tuple):
        for part in value:
            yield from [part] if isinstance(part, Stage) else _stages_within(part)
