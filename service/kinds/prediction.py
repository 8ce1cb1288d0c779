"""The kind `prediction`, which applies a model to many images."""

from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from dpl_core.data.check.prediction import require_prediction_paths
from dpl_core.data.formats.listing import Roots
from dpl_core.spec.documents import Document, validate
from dpl_core.spec.prediction import MASKS, Prediction
from dpl_core.store.folders import JobFolder
from dpl_core.sweeps.files import Change
from service.kinds.base import Kind

PATH_KEYS = ("model", "images")


class PredictionKind(Kind):
    """Checks the model and the paths now. The masks become artifacts under `masks/`."""

    schema = Prediction
    example: ClassVar[Document] = {"model": "job:0123456789ab", "images": "/data/night/images"}
    own_keys = PATH_KEYS
    entry_point = "workers.prediction:drive_prediction"
    show_result = "service.cli.terminal:show_prediction"

    def validated(self, document: Document) -> Document:
        return validate(Prediction, document).model_dump(mode="json")

    def artifacts(self, folder: JobFolder) -> list[Path]:
        return [folder.path / MASKS, folder.result]

    def with_paths(self, document: Document, change: Change) -> Document:
        given = (key for key in PATH_KEYS if isinstance(document.get(key), str))
        return document | {key: change(document[key]) for key in given}

    def require_paths(self, document: Document, roots: Roots) -> None:
        require_prediction_paths(Prediction(**document), roots)

    def local_files(self, document: Document) -> Iterable[Path]:
        from service.kinds.local_files import files_of_prediction

        return files_of_prediction(Prediction(**document))
