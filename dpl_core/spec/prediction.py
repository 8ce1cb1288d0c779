"""The prediction document, which asks the service to apply a model to images."""

from typing import Annotated

from pydantic import Field

from dpl_core.spec.job import Resources
from dpl_core.spec.paths import AbsolutePath, ModelPath
from dpl_core.spec.settings import Name, Priority, Section

MASKS = "masks"  # The folder of the masks, within the prediction's own.


class Prediction(Section):
    """A request for the mask of each of many images."""

    name: Name = "prediction"
    """The name under which the prediction is listed."""
    model: ModelPath
    """The model to apply: `job:ID`, another of its models such as `job:ID/student`, or a model's folder."""
    images: AbsolutePath
    """The images to segment: one file, a folder or a glob."""
    dual: bool = False
    """Whether to fuse both paths (DPL-Dual), which takes about twice as long."""
    scale: Annotated[float, Field(ge=0.001, le=4)] | None = None
    """The scale at which the network sees each image, in place of its training size. It suits mosaics."""
    resources: Resources = Resources()
    """The workers that share the images among them."""
    priority: Priority = 0
    """A prediction with a higher priority starts before other queued work."""
