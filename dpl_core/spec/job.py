"""The job document, as types."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dpl_core.limits import MAX_CLASSES
from dpl_core.spec.cityscapes import CLASSES as CITYSCAPES_CLASSES
from dpl_core.spec.cityscapes import SCORED
from dpl_core.spec.data import DATA_PATH_KEYS, Data, LabelledData, TargetData
from dpl_core.spec.roles import BLOCK_ROLES
from dpl_core.spec.settings import AnyCase, Method, Name, Priority, Section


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


Classes = Annotated[
    tuple[Name, ...],
    Field(min_length=2, max_length=MAX_CLASSES),
    BeforeValidator(_built_in_classes, json_schema_input_type=list[str | int] | Literal["cityscapes"]),
    AfterValidator(_distinct_classes),
]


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
    priority: Priority = 0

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
