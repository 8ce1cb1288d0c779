"""A job's plan: its recipe, the evaluations around it, and the order in which to run them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from dpl_core.data.check import JobData
from dpl_core.data.sets import HeldOutLabels
from dpl_core.plan.presets import PINNED_REVISIONS
from dpl_core.plan.recipes import Adaptation, Round, Setup, both_paths, dpl, source_only
from dpl_core.plan.settings import SegmenterSettings
from dpl_core.plan.spec import Job
from dpl_core.plan.stages import (
    Architecture,
    Evaluate,
    FileWeights,
    HubWeights,
    Stage,
    TrainSegmenter,
    Translate,
    Voter,
)

Evaluations = dict[str, Evaluate]


@dataclass(frozen=True)
class Plan:
    job: Job
    data: JobData
    adaptation: Adaptation
    baselines: Evaluations
    rounds: tuple[Evaluations, ...]  # One per round, from 0, by what each scores.

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """Inputs first, and each round's scores as soon as they can be had."""
        wanted: list[Stage] = [self.baselines["source_only"]] if self.baselines else []
        for models, evaluations in zip(self.adaptation.rounds, self.rounds, strict=True):
            wanted += [models.source_model, models.target_model, *evaluations.values()]
        wanted += [self.adaptation.translated_source, self.adaptation.translated_target]
        ordered: dict[str, Stage] = {}
        _add_in_order([*wanted, *self.baselines.values()], ordered)
        return tuple(ordered.values())


def compile_plan(job: Job, data: JobData) -> Plan:
    architecture = Architecture(job.segmenter.backbone, job.segmenter.head_width, len(job.classes))
    weights = _initial_weights(job.segmenter)
    setup = Setup(job, architecture, weights, data.source.images, data.source, data.target)
    adaptation = dpl(setup)

    baselines = {}
    if data.test:
        baselines["source_only"] = _score("source/test", adaptation.rounds[0].source_model, data.test)
    if data.test and job.control:
        control = source_only(setup, "control", adaptation.rounds[-1].target_model.total_steps)
        baselines["source_only_long"] = _score("control/test", control, data.test)
    rounds = tuple(
        dict(_round_evaluations(job, data, adaptation, number, models))
        for number, models in enumerate(adaptation.rounds)
    )
    return Plan(job, data, adaptation, baselines, rounds)


def _round_evaluations(
    job: Job, data: JobData, adaptation: Adaptation, number: int, models: Round
) -> Iterator[tuple[str, Evaluate]]:
    name = f"round-{number}"
    if data.audit and models.pseudo_labels:
        yield "audit", Evaluate(f"{name}/pseudo-labels/audit", models.pseudo_labels, data.audit)
    if data.validation:
        yield "validation", _score(f"{name}/target-path/validation", models.target_model, data.validation)
    if not (test := data.test):
        return
    translated = Translate("dpit/test-to-source", adaptation.translator, "target_to_source", test.images)
    yield "target_path", _score(f"{name}/target-path/test", models.target_model, test)
    yield "source_path", Evaluate(f"{name}/source-path/test", (Voter(models.source_model, translated),), test)
    yield "source_path_raw", _score(f"{name}/source-path/test-raw", models.source_model, test)
    if number == job.rounds or data.validation:  # Validation may choose any round.
        voters = both_paths(models, test.images, translated, job.dual_weight)
        yield "dual", Evaluate(f"{name}/dual/test", voters, test)


def _score(name: str, model: TrainSegmenter, truth: HeldOutLabels) -> Evaluate:
    return Evaluate(name, (Voter(model, truth.images),), truth)


def _initial_weights(settings: SegmenterSettings) -> HubWeights | FileWeights | None:
    if settings.weights:
        with settings.weights.open("rb") as stream:
            return FileWeights(hashlib.file_digest(stream, "sha256").hexdigest(), settings.weights)
    if settings.pretrained:
        return HubWeights(settings.revision or PINNED_REVISIONS.get(settings.backbone, "main"))
    return None


def _add_in_order(stages: Iterable[Stage], ordered: dict[str, Stage]) -> None:
    for stage in stages:
        if stage.key not in ordered:
            _add_in_order(stage.inputs(), ordered)
            ordered[stage.key] = stage
