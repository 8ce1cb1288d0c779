"""Turns YAML or JSON text into a `Job`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from dpl_core.errors import InputError, is_transient
from dpl_core.limits import MAX_DOCUMENT_BYTES, MAX_DOCUMENT_DEPTH, MAX_DOCUMENT_VALUES
from dpl_core.spec.buckets import as_path
from dpl_core.spec.data import DATA_PATH_KEYS
from dpl_core.spec.job import Job
from dpl_core.spec.presets import PRESETS
from dpl_core.spec.roles import BLOCK_ROLES
from dpl_core.spec.settings import KNOWN_KEYS_ONLY

Document = dict[str, Any]

PATH_SETTINGS = {
    **dict.fromkeys(BLOCK_ROLES, DATA_PATH_KEYS),
    "segmenter": ("weights",),
    "student": ("weights",),
}
TOO_DEEP = f"the document is nested more than {MAX_DOCUMENT_DEPTH} levels deep"
TOO_MANY = f"the document has more than {MAX_DOCUMENT_VALUES:,} values"


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic: YAML would make a class `no` False, and the value `010` eight."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    values_read = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.values_read += 1
        if self.values_read > MAX_DOCUMENT_VALUES:
            raise InputError(TOO_MANY)
        return super().compose_node(parent, index)

    def compose_document(self) -> Any:
        root = super().compose_document()
        _require_within_limits(root)
        return root


def _require_within_limits(root: yaml.Node | None) -> None:
    """Limits depth and size before aliases are expanded, since a few aliases can mean billions of values."""
    waiting, seen = [(root, 1)], 0
    while waiting:
        node, depth = waiting.pop()
        seen += 1
        if depth > MAX_DOCUMENT_DEPTH:
            raise InputError(TOO_DEEP)
        if seen + len(waiting) > MAX_DOCUMENT_VALUES:
            raise InputError(TOO_MANY)
        if isinstance(node, yaml.MappingNode):
            _without_repeats([(str(key.value), value) for key, value in node.value])
            waiting += [(part, depth + 1) for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]


def _without_repeats(pairs: Iterable[tuple[str, Any]]) -> Document:
    document: Document = {}
    for key, value in pairs:
        if key in document:
            raise InputError(f"the key '{key}' appears twice; keep one")
        document[key] = value
    return document


def _lower_keys(value: Any, depth: int = 1) -> Any:
    if depth > MAX_DOCUMENT_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, dict):
        return _without_repeats(
            (str(key).strip().lower(), _lower_keys(item, depth + 1)) for key, item in value.items()
        )
    return [_lower_keys(item, depth + 1) for item in value] if isinstance(value, list) else value


def _parse(content: bytes, *, is_json: bool) -> Any:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise InputError(f"the document is larger than {MAX_DOCUMENT_BYTES:,} bytes")
    try:
        if is_json:
            return _lower_keys(json.loads(content, object_pairs_hook=_without_repeats))
        return _lower_keys(yaml.load(content, _TextLoader))
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except (yaml.reader.ReaderError, UnicodeError):
        raise InputError("the document is not UTF-8 text; save it as UTF-8") from None
    except (yaml.YAMLError, ValueError) as error:
        if "\N{NO-BREAK SPACE}".encode() in content:
            raise InputError(
                "the document has no-break spaces, as from a web page; use plain spaces"
            ) from None
        raise InputError(f"the document is not valid {'JSON' if is_json else 'YAML'}: {error}") from None


def parse_document(
    content: bytes,
    *,
    is_json: bool = False,
    expected: str = "a job has at least 'classes', 'source' and 'target'",
) -> Document:
    document = _parse(content, is_json=is_json)
    if not isinstance(document, dict):
        raise InputError(f"the document should be a set of keys; {expected}")
    return document


def read_document(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_DOCUMENT_BYTES + 1)
        return parse_document(content, is_json=file.suffix.lower() == ".json")
    except OSError as error:
        if is_transient(error):
            raise
        raise InputError(f"{file}: {error.strerror}; give the path of a YAML or JSON file") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def read_job(file: Path, overrides: Sequence[str] = ()) -> Job:
    """Reads a job. Paths in the file are relative to its folder, and those in `overrides` to the current."""
    document = with_absolute_paths({"name": file.stem[:200], **read_document(file)}, file.absolute().parent)
    return resolve_job(with_absolute_paths(merge(document, parse_overrides(overrides)), Path.cwd()))


def parse_overrides(assignments: Sequence[str]) -> Document:
    document: Document = {}
    for assignment in assignments:
        dotted, equals, text = assignment.partition("=")
        if not (dotted and equals) or dotted.count(".") >= MAX_DOCUMENT_DEPTH:
            raise InputError(f"--set {assignment}: write it as key=value, such as training.batch=8")
        try:
            value = _parse(text.encode(), is_json=False)
        except InputError as error:
            raise InputError(f"--set {assignment}: {error}") from None
        document = merge(document, nested(dotted.lower(), value))
    return document


def nested(dotted: str, value: Any) -> Document:
    for key in reversed(dotted.split(".")):
        value = {key.strip(): value}
    return value


def look_up(document: Any, dotted: str, default: Any = None) -> Any:
    """Returns the value at a dotted key, such as `training.batch`, or `default` if there is none."""
    for key in dotted.split("."):
        if not isinstance(document, dict) or key not in document:
            return default
        document = document[key]
    return document


def merge(base: Document, overrides: Document) -> Document:
    merged = dict(base)
    for key, value in overrides.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_sections else value
    return merged


def with_absolute_paths(document: Document, folder: Path) -> Document:
    for section, keys in PATH_SETTINGS.items():
        if isinstance(given := document.get(section), dict):
            paths = {key: absolute(given[key], folder) for key in keys if isinstance(given.get(key), str)}
            document = merge(document, {section: paths})
    return document


def absolute(text: str, folder: Path) -> str:
    if text.startswith("job:"):
        return text
    path = Path.home() / text[2:] if text.startswith("~/") else as_path(text)
    return str(path if path.is_absolute() else folder / path)


def resolve_job(document: Document) -> Job:
    if "job" in document:
        raise InputError("'job' is a sweep's key; send a sweep with `dpl sweep`, or to /v1/sweeps")
    if "model" in document and "images" in document:
        raise InputError("'model' and 'images' are a prediction's keys; send one with `dpl submit`")
    preset = str(document.get("preset") or "auto").strip().lower()
    if preset not in PRESETS:
        raise InputError(f"preset: there is no '{preset}'; use one of {', '.join(PRESETS)}")
    return validate(Job, merge(PRESETS[preset], {**document, "preset": preset}))


def validate[Shape: BaseModel](shape: type[Shape], document: Document) -> Shape:
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        details = error.errors()
    try:  # The rules that span several keys are checked only in a section that has no unknown one.
        shape.model_validate(document, context=KNOWN_KEYS_ONLY)
    except ValidationError as error:
        details += error.errors()
    raise InputError(*dict.fromkeys(map(_problem, details)))


def _problem(detail: Mapping[str, Any]) -> str:
    place, message = detail["loc"], detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "extra_forbidden":
        place, message = place[:-1], f"unknown key '{place[-1]}': {detail['input']}"
    message = {
        "missing": "this is required",
        "tuple_type": "give a list in brackets, such as [a, b]",
        "model_type": "give a set of keys here",
    }.get(detail["type"], message)
    return f"{'.'.join(map(str, place))}: {message}" if place else message
