"""The job document, as types."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from dpl_core.limits import MAX_CLASSES
from dpl_core.spec.cityscapes import CLASSES as CITYSCAPES_CLASSES
from dpl_core.spec.cityscapes import ID_MAPS, SCORED
from dpl_core.spec.roles import BLOCK_ROLES
from dpl_core.spec.settings import AbsolutePath, AnyCase, Method, Section

DATA_PATH_KEYS = ("images", "labels", "root", "table", "audit_labels")


def _printable(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("a name cannot hold control characters")
    return text


def _built_in_classes(classes: Any) -> Any:
    if not isinstance(classes, str):
        return classes
    if classes.strip().lower() != "cityscapes":
        raise ValueError("give a list of names, such as [road, car], or the built-in list 'cityscapes'")
    return CITYSCAPES_CLASSES


def _built_in_subset(classes: Any) -> Any:
    if isinstance(classes, str) and classes.strip().lower() not in SCORED:
        raise ValueError(f"give a list of names, or one of the built-in lists {', '.join(SCORED)}")
    return SCORED[classes.strip().lower()] if isinstance(classes, str) else classes


def _distinct_classes(classes: tuple[str, ...]) -> tuple[str, ...]:
    counts = Counter(name.casefold() for name in classes)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice (letter case does not tell classes apart)")
    if "ignore" in counts:
        raise ValueError("'ignore' marks pixels that have no class; leave it out of the list")
    return classes


def _canonical_mapping(mapping: Any) -> Any:
    """Spells each key as masks report it: `7` or `128,64,128`."""
    if isinstance(mapping, str) and mapping.lower() in ID_MAPS:
        return mapping.lower()
    if not isinstance(mapping, dict):
        raise ValueError(f"give pairs such as {{7: road}}, or one of {', '.join(ID_MAPS)}")
    canonical: dict[str, Any] = {}
    for key, name in mapping.items():
        if not re.fullmatch(r"\s*-?\d{1,10}\s*|[\s(\[]*\d+\s*,\s*\d+\s*,\s*\d+[\s)\]]*", str(key)):
            raise ValueError(f"'{key}' is neither a mask value nor a quoted \"r,g,b\" colour")
        value = ",".join(str(int(number)) for number in re.findall(r"-?\d+", str(key)))
        if not isinstance(name, str | int):
            raise ValueError(f"{value} needs a class name or 'ignore' (quote colours: \"0,128,0\": tree)")
        if canonical.setdefault(value, str(name).strip()) != str(name).strip():
            raise ValueError(f"{value} is given two classes")
    return canonical


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), AfterValidator(_printable)
]
Classes = Annotated[
    tuple[Name, ...],
    Field(min_length=2, max_length=MAX_CLASSES),
    BeforeValidator(_built_in_classes, json_schema_input_type=list[str | int] | Literal["cityscapes"]),
    AfterValidator(_distinct_classes),
]
Layout = Literal["gta5", "synthia", "cityscapes", "voc", "cvat", "roboflow"]


class Data(Section):
    images: AbsolutePath | None = None
    labels: AbsolutePath | None = None
    layout: Annotated[Layout | None, AnyCase] = None
    root: AbsolutePath | None = None
    split: Name | None = None
    mapping: (
        Annotated[
            dict[str, str] | str,
            BeforeValidator(_canonical_mapping, json_schema_input_type=dict[str, str | int] | str),
        ]
        | None
    ) = None
    table: AbsolutePath | None = None
    unmapped: Annotated[Literal["error", "ignore"], AnyCase] = "error"
    channel: Annotated[int, Field(ge=0, le=3)] | None = None
    masks_match: Annotated[Literal["shown", "stored"] | None, AnyCase] = None
    skip_invalid: bool = False

    @model_validator(mode="after")
    def _one_way_to_find_files(self) -> Self:
        if self.layout is None and (self.root or self.split):
            raise ValueError("'root' and 'split' need a 'layout'; for plain folders give 'images'")
        if self.layout is None and self.images is None:
            raise ValueError("give 'images', or 'layout' and 'root'")
        if self.layout and self.root is None:
            raise ValueError(f"'layout: {self.layout}' needs 'root', the folder that holds the data set")
        # CVAT exports masks without their images by default.
        if self.layout and (self.labels or (self.images and self.layout != "cvat")):
            raise ValueError("give either 'layout' and 'root', or 'images' and 'labels'")
        return self


class LabelledData(Data):
    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if self.layout is None and self.labels is None:
            raise ValueError("give 'labels', the folder or glob of the masks")
        return self


class TargetData(Data):
    audit_labels: AbsolutePath | None = None

    @model_validator(mode="after")
    def _has_no_labels(self) -> Self:
        if self.labels:
            raise ValueError(
                "the target is unlabelled: put labelled target images under 'test' to score on them or "
                "'labelled_target' to train on them, or rename 'labels' to 'audit_labels' to measure the "
                "pseudo labels"
            )
        return self


class Resources(Section):
    workers: Annotated[int, Field(ge=1, le=1024)] = 1
    device: Annotated[Literal["auto", "cuda", "mps", "cpu"], AnyCase] = "auto"
    cpus: Annotated[int, Field(ge=1, le=1024)] | None = None
    side_by_side: bool = True


class Job(Method):
    """A job with its preset filled in."""

    name: Name = "job"
    preset: str = "auto"
    classes: Classes
    score_classes: (
        Annotated[
            tuple[Name, ...],
            Field(min_length=1),
            BeforeValidator(_built_in_subset, json_schema_input_type=list[str | int] | str),
        ]
        | None
    ) = None
    source: LabelledData
    target: TargetData
    labelled_target: LabelledData | None = None
    validation: LabelledData | None = None
    test: LabelledData | None = None
    resources: Resources = Resources()

    def data(self) -> dict[str, Data]:
        return {role: data for role in BLOCK_ROLES if (data := getattr(self, role))}

    def data_blocks(self) -> str:
        """Returns, as JSON, all the settings that the check of the job's files depends on."""
        return self.model_dump_json(include={*BLOCK_ROLES, "classes", "score_classes"}, exclude_defaults=True)

    def document(self) -> dict[str, Any]:
        """Returns the job as JSON, with every default filled in but those that `auto` is to choose."""
        whole = self.model_dump(mode="json")
        if self.preset != "auto":
            return whole
        return {key: whole[key] for key in whole if key not in Method.model_fields} | self.given_settings()

    def given_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(Method.model_fields), exclude_unset=True)

    def paths(self) -> dict[str, Path]:
        """Returns every path that the job names, by its dotted key."""
        paths = {
            f"{role}.{key}": getattr(data, key, None)
            for role, data in self.data().items()
            for key in DATA_PATH_KEYS
        }
        paths["segmenter.weights"] = self.segmenter.weights
        return {key: path for key, path in paths.items() if path}

    @model_validator(mode="after")
    def _names_are_classes(self) -> Self:
        require_classes("score_classes", self.score_classes or (), self.classes)
        for role, data in self.data().items():
            if isinstance(data.mapping, dict):
                require_classes(f"{role}.mapping", tuple(data.mapping.values()), (*self.classes, "ignore"))
        return self

    @model_validator(mode="after")
    def _budget_has_a_use(self) -> Self:
        if self.budget_minutes and self.preset != "auto":
            raise ValueError(
                f"budget_minutes: only the preset 'auto' plans by time; '{self.preset}' has fixed steps"
            )
        return self

    @model_validator(mode="after")
    def _workers_share_batches(self) -> Self:
        workers = self.resources.workers
        sections: dict[str, Any] = {"training": self.training}
        if self.recipe != "self_training":
            sections["translator"] = self.translator
        for key, section in sections.items():
            resolved = self.preset != "auto" or "batch" in section.model_fields_set
            if resolved and section.batch % workers:
                raise ValueError(
                    f"{key}.batch: {workers} workers cannot share {section.batch} images; "
                    "use a number of workers that divides it, or another batch"
                )
        if workers > 1 and self.resources.device == "mps":
            raise ValueError("resources: 'mps' is one device; set 'workers: 1'")
        return self


def require_classes(field: str, names: tuple[str, ...], classes: tuple[str, ...]) -> None:
    known = {name.casefold() for name in classes}
    if unknown := [name for name in names if name.casefold() not in known]:
        raise ValueError(f"{field}: '{unknown[0]}' is not a class; use one of {', '.join(classes)}")
