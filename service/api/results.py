"""The types of a finished job's `result`.

They only describe it in the OpenAPI document. A result is passed on as it was written, since a list of jobs
must be quick. A key that the first release did not write is `NotRequired`.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, GetPydanticSchema, TypeAdapter, with_config

from dpl_core.sweeps.folder import TrialState


@with_config(ConfigDict(use_attribute_docstrings=True))
class _Described(TypedDict):
    pass


class Choice(_Described):
    """A setting that `auto` chose, by its dotted key."""

    setting: str
    value: Any
    reason: str


class Score(_Described):
    """A model's intersection over union, in percent."""

    miou: float
    """The mean over the scored classes."""
    iou: dict[str, float]
    """The score of each class that occurs in the labels."""


class Gain(_Described):
    """The adapted model's lead over a baseline in points of mIoU, with its 95% bootstrap interval."""

    miou: float
    low: float | None
    high: float | None


class PseudoLabelFigures(_Described):
    """A round's pseudo labels. The accuracies need `target.audit_labels`."""

    coverage: NotRequired[float]
    """The percentage of pixels that have a pseudo label."""
    agreement: NotRequired[float | None]
    """The percentage of pixels on which the two paths agree."""
    accuracy: NotRequired[float | None]
    class_accuracy: NotRequired[dict[str, float]]


class HeldOutSource(_Described):
    """The score on source images that were kept out of training, in which a collapse can show."""

    miou: float


class Round(_Described):
    """The figures of one round. Round 0 is the warm-up."""

    round: int
    steps: int
    source_path: NotRequired[Score]
    source_path_raw: NotRequired[Score]
    target_path: NotRequired[Score]
    validation: NotRequired[Score]
    pseudo_labels: NotRequired[PseudoLabelFigures]
    predicted_shares: NotRequired[dict[str, float]]
    """The percentage of the target's pixels that is predicted as each class."""
    held_out_source: NotRequired[HeldOutSource]


class UseOfLabels(_Described):
    """How the rounds on `labelled_target` were trained."""

    first_round: int
    start_round: int
    """The earlier round whose model `first_round` goes on from."""
    with_source: bool
    cross_validation: dict[str, float] | None
    """The mIoU `with_source` and `without_source`, on labelled target images that were left out."""


class Student(_Described):
    """The small model that learnt from the adapted one, compared with it on unseen target images."""

    backbone: str
    images: int
    """The number of images on which the two were compared."""
    agreement: float | None
    """The percentage of pixels on which the student agrees with its teacher."""
    miou: float | None
    """The student's mIoU, with its teacher's masks taken as the truth."""


class ModelCost(_Described):
    """A delivered model's size, and its measured time for one frame."""

    bytes: int
    milliseconds: float
    frame: list[int]
    """The frame's width and height."""
    hardware: str


class JobResult(_Described):
    """A job's `result.json`."""

    format: int
    name: str
    preset: str
    verdict: str
    """Whether adaptation helped, in words."""
    selected_by: Literal["last", "validation", "fallback"]
    selected_round: int
    """The round whose model was delivered."""
    collapse: str | None
    """The sign of a collapse, if one made the job fall back to an earlier round."""
    classes: list[str]
    scored_classes: list[str]
    scores: dict[str, Score]
    """Each model's score on `test`, such as `source_only`, `adapted` and `student`. Empty without `test`."""
    gains: dict[str, Gain]
    """The gain over each baseline."""
    rounds: list[Round]
    labelled_target: NotRequired[UseOfLabels | None]
    to_label: NotRequired[list[str]]
    """Target images, the most useful to label first."""
    student: NotRequired[Student | None]
    costs: NotRequired[dict[str, ModelCost]]
    """The cost of `adapted` and, if there is one, of `student`."""
    images: dict[str, int]
    """The number of usable images in each data block."""
    test_images_also_in_training: int
    notes: list[str]
    skipped: dict[str, list[str]]
    """The files that `skip_invalid` left out of each data block."""
    choices: list[Choice]


class OverSeeds(_Described):
    """A score's mean and sample standard deviation over the seeds, and its value with each."""

    mean: float
    spread: float | None
    values: list[float]


class TrialSummary(_Described):
    """One seed of one variant."""

    id: str
    seed: int
    state: TrialState
    error: str | None


class TableRow(_Described):
    """One variant of a sweep."""

    variant: str
    settings: dict[str, Any]
    state: TrialState
    trials: list[TrialSummary]
    scores: dict[str, OverSeeds]
    """The score in each of the table's columns."""
    by_class: dict[str, dict[str, OverSeeds]]
    """For each column, the score of each class."""
    paper: NotRequired[dict[str, float | None]]
    """The published figure for each column, in a paper's table."""


class SweepTable(_Described):
    """A sweep's `table.json`."""

    format: int
    name: str
    title: str
    paper_data: str | None
    """The data on which the published figures were measured."""
    seeds: list[int]
    columns: list[str]
    rows: list[TableRow]
    best: str | None
    """The variant with the best validation score."""
    notes: list[str]


class PlannedStage(_Described):
    """One stage of a plan."""

    name: str
    kind: str
    key: str
    cached: bool
    """Whether the store has it already."""
    steps: int | None
    seconds: float | None


class Estimate(_Described):
    """What the stages that are not stored yet will cost."""

    seconds: int
    memory_bytes: int
    gpu_memory_bytes: int | None
    disk_bytes: int
    machine_was_busy: bool
    """Whether other work slowed the profiling, so that the time is too long."""


class PlanResult(_Described):
    """The outcome of a dry run, as `dpl plan --json` prints it."""

    job: dict[str, Any]
    """The job, with every setting resolved."""
    choices: list[Choice]
    stages: list[PlannedStage]
    estimate: Estimate | None
    notes: list[str]


class PredictionResult(_Described):
    """A prediction's `result.json`. Its masks are artifacts under `masks/`."""

    format: int
    name: str
    classes: list[str]
    """The name of each value in the masks, from 0."""
    images: int
    """The number of images that have a mask."""
    unreadable: int
    """The number of images that have none."""
    problems: list[str]
    """Why an image has no mask, for the first 100 of them. The log has them all."""


_RESULTS: TypeAdapter[Any] = TypeAdapter(JobResult | SweepTable | PlanResult | PredictionResult)

AnyResult = Annotated[
    dict[str, Any],
    GetPydanticSchema(get_pydantic_json_schema=lambda _, describe: describe(_RESULTS.core_schema)),
]
