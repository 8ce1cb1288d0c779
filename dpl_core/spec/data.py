"""The data blocks of a job document."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dpl_core.spec.cityscapes import ID_MAPS
from dpl_core.spec.paths import AbsolutePath
from dpl_core.spec.settings import AnyCase, Name, Section

DATA_PATH_KEYS = ("images", "labels", "root", "table", "audit_labels")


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
