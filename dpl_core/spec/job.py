"""The job document, as types."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from dpl_core.limits import MAX_CLASSES
from dpl_core.spec.cityscapes import CLASSES as CITYSCAPES_CLASSES
from dpl_core.spec.cityscapes import SCORED
from dpl_core.spec.data import DATA_PATH_KEYS, Data, LabelledData, TargetData
from dpl_core.spec.roles import BLOCK_ROLES
from dpl_core.spec.settings import AnyCase, Method, Name, Priority, Section, StudentSettings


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


def _switch_or_settings(given: Any) -> Any:
    if given is None or isinstance(given, dict | StudentSettings):
        return given
    try:
        return {} if TypeAdapter(bool).validate_python(given) else None
    except ValidationError:
        raise ValueError("give true, false, or settings such as {backbone: resnet18.tv_in1k}") from None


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
    """Data-parallel workers, one GPU each. They share each batch, which must divide by their number. `dpl
    run` always uses one."""
    device: Annotated[Literal["auto", "cuda", "mps", "cpu"], AnyCase] = "auto"
    """`cuda`, `mps` or `cpu`. `auto` takes a GPU if the cluster has any, and waits for it."""
    cpus: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Cores per worker. A CPU job takes one machine's cores; a GPU worker takes its GPU's share, up to 8."""
    side_by_side: bool = True
    """Train a round's two paths at once, if a second set of workers is free and no queued job needs it.
    Sweeps never do this."""


class Job(Method):
    """A job with its preset filled in."""

    name: Name = "job"
    """Shown in lists, the report and MLflow."""
    preset: str = "auto"
    """One of the presets."""
    classes: Classes
    """The class names, in the order of the model's indexes; or `cityscapes`."""
    score_classes: (
        Annotated[
            tuple[Name, ...],
            Field(min_length=1),
            BeforeValidator(_built_in_subset, json_schema_input_type=list[str | int] | str),
        ]
        | None
    ) = None
    """The classes that mIoU averages over; or `synthia16`, `synthia13`. Pixels of other classes still count
    as false positives."""
    source: LabelledData
    """The labelled images."""
    target: TargetData
    """Unlabelled images of the kind that the model is for."""
    labelled_target: LabelledData | None = None
    """Labelled target images that are trained on."""
    validation: LabelledData | None = None
    """Labelled target images that choose which round's model is delivered."""
    test: LabelledData | None = None
    """Labelled target images. They are only ever scored."""
    student: Annotated[
        StudentSettings | None,
        BeforeValidator(_switch_or_settings, json_schema_input_type=StudentSettings | bool | None),
    ] = None
    """`true`, or settings: also deliver a small, quick model that learns from the adapted one."""
    resources: Resources = Resources()
    """The hardware that the job asks for."""
    priority: Priority = 0
    """Higher starts first in the service's queue. It changes no result."""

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
        paths["student.weights"] = self.student.weights if self.student else None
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
