"""The data blocks of a job document."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dpl_core.spec.cityscapes import ID_MAPS
from dpl_core.spec.paths import AbsolutePath
from dpl_core.spec.settings import AnyCase, Name, Section

DATA_PATH_KEYS = ("images", "labels", "root", "table", "audit_labels")


def _canonical_mapping(mapping: Any) -> Any:
    """Spells each key as masks report it: `7` or `128,64,128`. A label's name is kept as it is."""
    if isinstance(mapping, str) and mapping.lower() in ID_MAPS:
        return mapping.lower()
    if not isinstance(mapping, dict):
        raise ValueError(f"give pairs such as {{7: road}}, or one of {', '.join(ID_MAPS)}")
    canonical: dict[str, Any] = {}
    for key, name in mapping.items():
        value = str(key).strip()
        if re.fullmatch(r"-?\d{1,10}|[\s(\[]*\d+\s*,\s*\d+\s*,\s*\d+[\s)\]]*", value):
            value = ",".join(str(int(number)) for number in re.findall(r"-?\d+", value))
        elif not re.search(r"[^\W\d]", value):
            raise ValueError(f"'{key}' is not a mask value, a quoted \"r,g,b\" colour or a label's name")
        if not isinstance(name, str | int):
            raise ValueError(f"{value} needs a class name or 'ignore' (quote colours: \"0,128,0\": tree)")
        if canonical.setdefault(value, str(name).strip()) != str(name).strip():
            raise ValueError(f"{value} is given two classes")
    return canonical


def _one_or_three(bands: Any) -> Any:
    bands = bands if isinstance(bands, list | tuple) else [bands]
    if len(bands) not in (1, 3):
        raise ValueError("give three bands to read as red, green and blue, such as [3, 2, 1], or one as grey")
    return bands


Bands = Annotated[
    tuple[Annotated[int, Field(ge=0)], ...],
    BeforeValidator(_one_or_three, json_schema_input_type=list[int] | int),
]
Layout = Literal["gta5", "synthia", "cityscapes", "voc", "cvat", "roboflow"]


class Data(Section):
    """A set of images, and how to read them and their labels."""

    images: AbsolutePath | None = None
    """A folder, searched recursively, or a glob (`*`, `?`, `[..]`, `**`)."""
    labels: AbsolutePath | None = None
    """A folder or glob of masks, or COCO, CVAT, YOLO or labelme annotations. `target` has no `labels`."""
    layout: Annotated[Layout | None, AnyCase] = None
    """Reads a data set as it was downloaded or exported, in place of `images` and `labels`."""
    root: AbsolutePath | None = None
    """The top folder of the data set that `layout` describes."""
    split: Name | None = None
    """The part of that data set to read, such as `train`. It is optional where there is only one."""
    mapping: (
        Annotated[
            dict[str, str] | str,
            BeforeValidator(_canonical_mapping, json_schema_input_type=dict[str, str | int] | str),
        ]
        | None
    ) = None
    """Maps each mask value, quoted `"r,g,b"` colour or label name to a class name or `ignore`.
    Or the name of a built-in id map: `cityscapes`, `gta5`, `synthia`."""
    table: AbsolutePath | None = None
    """A file that names the values or colours. A `mapping` in the same block adds to it or overrides it."""
    unmapped: Annotated[Literal["error", "ignore"], AnyCase] = "error"
    """`error` (default) or `ignore`, for values and labels that get no class."""
    background: Name | None = None
    """The class, or `ignore`, of pixels that no shape covers.
    Default: the class named `background`, in any letter case and with any underscores."""
    missing_labels: Annotated[Literal["error", "background"] | None, AnyCase] = None
    """`error` or `background`, for an image that has no labels. The default is `error`, except under YOLO."""
    bands: Bands | None = None
    """The three bands of the images to read as red, green and blue, or the one to read as grey, from 0.
    `labelled_target`, `validation` and `test` take the target's by default."""
    channel: Annotated[int, Field(ge=0, le=3)] | None = None
    """The channel of the masks that has the class id: 0 red, 1 green, 2 blue, 3 alpha."""
    masks_match: Annotated[Literal["shown", "stored"] | None, AnyCase] = None
    """For turned images. `shown`: labels fit the images as a viewer shows them.
    `stored`: they fit the stored pixels."""
    skip_invalid: bool = False
    """Leaves out unreadable, unpaired and wrongly sized files, and lists them. Default: refuse the job."""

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
    """A set of images with their labels."""

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if self.layout is None and self.labels is None:
            raise ValueError("give 'labels', the folder or glob of the masks, or the file of annotations")
        return self


class TargetData(Data):
    """The unlabelled images that the model is adapted to."""

    audit_labels: AbsolutePath | None = None
    """`target` only: labels for some or all target images, read by the target's `layout`, `table` or
    `mapping`. They measure the pseudo labels and never reach training."""

    @model_validator(mode="after")
    def _has_no_labels(self) -> Self:
        if self.labels:
            raise ValueError(
                "the target is unlabelled: put labelled target images under 'test' to score on them or "
                "'labelled_target' to train on them, or rename 'labels' to 'audit_labels' to measure the "
                "pseudo labels"
            )
        return self
