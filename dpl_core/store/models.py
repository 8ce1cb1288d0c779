"""The format of a model folder."""

import json
from importlib.resources import files
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from dpl_core.errors import PATH_ERRORS, InputError
from dpl_core.spec.architecture import Architecture
from dpl_core.spec.settings import Head, TranslatorNetwork
from dpl_core.store.files import write_json

FORMAT = 2
# A folder with none of these is written as format 1, since the first release reads it rightly.
FORMAT_2_FIELDS = ("window", "attention_window", "bands")
DESCRIPTION_FILE = "model.json"
SEGMENTER_FILE = "segmenter.safetensors"
SOURCE_SEGMENTER_FILE = "source_segmenter.safetensors"
GENERATOR_FILE = "target_to_source.safetensors"


class SecondPath(BaseModel):
    model_config = ConfigDict(frozen=True)

    generator: TranslatorNetwork
    generator_width: int
    target_weight: float


class Description(BaseModel):
    """The content of `model.json`: all that is needed to rebuild the network and prepare its input."""

    model_config = ConfigDict(frozen=True)

    format: int = 1
    name: str
    classes: tuple[str, ...]
    backbone: str = Field(pattern=r"^\w[\w.-]*$")
    head: Head
    head_width: int
    head_trained: bool = True
    early_stride: bool
    attention_window: tuple[int, int] | None = None
    size: tuple[int, int] | None
    stretch: bool
    largest_image: tuple[int, int] | None = None  # The own size of the largest target image.
    white_level: int | None
    window: tuple[float, float] | None = None  # With `white_level`, a `Scaling`.
    bands: tuple[int, ...] | None = None  # The bands of an image file that the model reads.
    float_samples: bool = False
    binary_masks: bool | None = None  # Whether 255 is the second class. None: the masks at hand decide.
    dual: SecondPath | None

    @property
    def architecture(self) -> Architecture:
        return Architecture(
            self.backbone,
            self.head_width,
            len(self.classes),
            self.head,
            self.early_stride,
            self.attention_window,
        )

    @property
    def input_type(self) -> str:
        """The NumPy type of the images that an exported or served model takes."""
        return "float32" if self.float_samples else "uint16" if self.white_level else "uint8"

    def has_classes(self, classes: tuple[str, ...]) -> bool:
        """Whether the model has these names in this order, in any letter case."""
        return [name.casefold() for name in self.classes] == [name.casefold() for name in classes]


def read_description(folder: Path) -> Description:
    file = folder / DESCRIPTION_FILE
    try:
        document = json.loads(file.read_bytes())
        if document["format"] > FORMAT:
            raise InputError(f"{folder} was written by a later version; upgrade dpl-service")
        return Description.model_validate(document)
    except PATH_ERRORS:
        raise InputError(
            f"{folder} has no {DESCRIPTION_FILE}; give a finished job's model folder, such as run/model"
        ) from None
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{file} is damaged; copy the model again") from None


def write_description(folder: Path, description: Description) -> None:
    document = description.model_dump()
    write_json(
        folder / DESCRIPTION_FILE,
        document | {"format": FORMAT if any(map(document.get, FORMAT_2_FIELDS)) else 1},
    )
    (folder / "README.md").write_bytes((files("dpl_core.store") / "model.md").read_bytes())
