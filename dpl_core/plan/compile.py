"""A job's plan: its recipe, the evaluations around it, and the order in which to run them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dpl_core.data.check.job import JobData
from dpl_core.data.sets import HeldOutLabels, Images, SourceLabels
from dpl_core.plan.labelled import labelled_only, with_labelled_rounds
from dpl_core.plan.recipes import RECIPES
from dpl_core.plan.setup import Adaptation, Round, Setup
from dpl_core.plan.stages import (
    Embed,
    Evaluate,
    Label,
    Predictor,
    Threshold,
    TimeModel,
    TrainSegmenter,
    Translate,
)
from dpl_core.plan.start import starting_point
from dpl_core.plan.student import Student, plan_student
from dpl_core.spec.job import Job
from dpl_core.store.keys import Stage, with_inputs

HELD_OUT_IMAGES = 20  # The guard holds out at most this many source images, and at most one in this many.
GUARD_IMAGES = 200
EMBEDDED_IMAGES = 500  # The images worth labelling are chosen among this many.
CONFIDENT = Threshold(0.9, None)

Evaluations = dict[str, Evaluate]


@dataclass(frozen=True)
class Plan:
    job: Job
    data: JobData
    adaptation: Adaptation
    control: TrainSegmenter | None
    labelled_only: TrainSegmenter | None
    baselines: Evaluations
    rounds: tuple[Evaluations, ...]  # Each round's evaluations by name, from round 0.
    guard_labels: tuple[Label, ...]  # With `guard`, each round's predictions for some target images.
    embedding: Embed
    timing: TimeModel  # Of the first model, since every round's has the same network.
    student: Student | None
    start_round: int  # The round that those on `labelled_target` go on from.

    @property
    def source_only(self) -> TrainSegmenter:
        """The source-only control or, in a job without one, the model that adaptation started from."""
        return self.control or self.adaptation.rounds[0].source_model

    @property
    def has_choice(self) -> bool:
        """Whether the guard or validation labels may select another round than the last."""
        return bool(self.guard_labels or self.data.validation)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Every stage, after its inputs."""
        return with_inputs([*self.before_student, *(self.student.stages if self.student else ())])

    @cached_property
    def before_student(self) -> tuple[Stage, ...]:
        """The adapted model's and the baselines' stages."""
        translated = filter(None, [self.adaptation.translated_source, self.adaptation.translated_target])
        rounds = self._first_rounds(len(self.rounds))
        return with_inputs([*rounds, *translated, self.embedding, self.timing, *self.baselines.values()])

    @cached_property
    def before_labels(self) -> tuple[Stage, ...]:
        """The stages of the rounds that come before those on `labelled_target`."""
        return with_inputs(self._first_rounds(self.adaptation.unlabelled_rounds))

    def _first_rounds(self, count: int) -> list[Stage]:
        """Lists the models of the first `count` rounds, each followed by its evaluations."""
        wanted: list[Stage] = [self.baselines["source_only"]] if self.baselines else []
        for number, models in enumerate(self.adaptation.rounds[:count]):
            wanted += [models.source_model, models.target_model, *self.guard_labels[number : number + 1]]
            wanted += self.rounds[number].values()
        return wanted


def compile_plan(job: Job, data: JobData, start_round: int = -1, delivered_round: int = -1) -> Plan:
    """Builds a job's stages. The two rounds are known only after training; -1 assumes the last.

    Training on `labelled_target` goes on from `start_round`. The model of `delivered_round` teaches the
    student, and chooses the images to label.
    """
    data = data.at_size(job)
    source, held_out = _split_source(job, data.source)
    target = _at_most(job.max_images, data.target)
    setup = Setup(job, *starting_point(job), source.images, source, target)
    adaptation = RECIPES[job.recipe](setup)

    baselines, control, labels_alone = {}, None, None
    if data.test:
        baselines["source_only"] = _score("source/test", adaptation.rounds[0].source_model, data.test)
    if data.test and job.control:
        control = setup.source_only("control", adaptation.rounds[-1].target_model.total_steps)
        baselines["source_only_long"] = _score("control/test", control, data.test)
    if labelled := data.labelled_target:
        adaptation = with_labelled_rounds(setup, adaptation, adaptation.rounds[start_round], labelled)
        if data.test:
            labels_alone = labelled_only(setup, labelled)
            baselines["labelled_only"] = _score("labelled-only/test", labels_alone, data.test)

    rounds, guard_labels = [], []
    for number, models in enumerate(adaptation.rounds):
        name, evaluations = f"round-{number}", {}
        if job.guard:
            guard_labels.append(_label_for_guard(name, adaptation, models, _at_most(GUARD_IMAGES, target)))
        if held_out:
            evaluations["held_out_source"] = _score(f"{name}/held-out-source", models.source_model, held_out)
        # A teacher's labels are not kept, so the round's confident predictions stand in for them.
        labels = models.pseudo_labels or (guard_labels[-1] if guard_labels and number else None)
        if labels and (audit := _covered(data, labels.images)):
            evaluations["audit"] = Evaluate(f"{name}/pseudo-labels/audit", labels, audit)
        if data.validation:
            evaluations["validation"] = _score(
                f"{name}/target-path/validation", models.target_model, data.validation
            )
        rounds.append(evaluations | dict(_test_evaluations(job, data, adaptation, number, models)))
    delivered = adaptation.rounds[delivered_round].target_model
    embedding = Embed("embedding", delivered, _at_most(EMBEDDED_IMAGES, target))
    timing = TimeModel("timing", adaptation.rounds[0].source_model, target.subset([0]))
    student = plan_student(job, data, setup, delivered) if job.student else None
    return Plan(
        job,
        data,
        adaptation,
        control,
        labels_alone,
        baselines,
        tuple(rounds),
        tuple(guard_labels),
        embedding,
        timing,
        student,
        start_round,
    )


def _test_evaluations(
    job: Job, data: JobData, adaptation: Adaptation, number: int, models: Round
) -> Iterator[tuple[str, Evaluate]]:
    if not (test := data.test):
        return
    name = f"round-{number}"
    yield "target_path", _score(f"{name}/target-path/test", models.target_model, test)
    if not (translation := adaptation.translated_target):
        return
    translated = Translate("dpit/test-to-source", translation.translator, "target_to_source", test.images)
    source_path = (Predictor(models.source_model, translated),)
    yield "source_path", Evaluate(f"{name}/source-path/test", source_path, test)
    yield "source_path_raw", _score(f"{name}/source-path/test-raw", models.source_model, test)
    # Validation labels and the guard may choose any round.
    if models is adaptation.rounds[-1] or data.validation or job.guard:
        predictors = models.predictors(test.images, translated, job.dual_weight)
        yield "dual", Evaluate(f"{name}/dual/test", predictors, test)


def _label_for_guard(name: str, adaptation: Adaptation, models: Round, images: Images) -> Label:
    """Labels images for the guard. A second path has no weight, and only measures the paths' agreement."""
    predictors: tuple[Predictor, ...] = (Predictor(models.target_model, images),)
    if translation := adaptation.translated_target:
        translated = Translate("dpit/watched-to-source", translation.translator, "target_to_source", images)
        predictors = models.predictors(images, translated, target_weight=1)
    return Label(f"{name}/predictions", predictors, CONFIDENT)


def _score(name: str, model: TrainSegmenter, truth: HeldOutLabels) -> Evaluate:
    return Evaluate(name, (Predictor(model, truth.images),), truth)


def _split_source(job: Job, source: SourceLabels) -> tuple[SourceLabels, HeldOutLabels | None]:
    """Files are ordered by their digests, so the first and the last few are random samples."""
    count = len(source.files)
    held = min(HELD_OUT_IMAGES, count // HELD_OUT_IMAGES) if job.guard else 0
    training = source.subset(range(min(count - held, job.max_images or count)))
    aside = source.subset(range(count - held, count))
    if not held or not aside.class_pixels().any():
        return training, None
    return training, HeldOutLabels(**vars(aside))


def _at_most(count: int | None, images: Images) -> Images:
    return images.subset(range(min(len(images), count or len(images))))


def _covered(data: JobData, target: Images) -> HeldOutLabels | None:
    """Returns the audit images that are in `target` and not in `labelled_target`, if there are any."""
    if not (audit := data.audit):
        return None
    digests = target.digests - (data.labelled_target.images.digests if data.labelled_target else set())
    indexes = [index for index, file in enumerate(audit.images.files) if file.digest in digests]
    return audit.subset(indexes) if indexes else None
