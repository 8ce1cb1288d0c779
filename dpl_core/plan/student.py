"""The student: a small network that learns the adapted model's masks of the target images."""

import math
from dataclasses import dataclass, replace

from dpl_core.data.check.job import JobData
from dpl_core.data.formats.images import working_size
from dpl_core.data.sets import Images
from dpl_core.plan.hardware import FEWEST_PIXELS, PATCH, SMALL, backbone_named, is_transformer
from dpl_core.plan.setup import Setup
from dpl_core.plan.stages import Alignment, Evaluate, Label, Predictor, Threshold, TimeModel, TrainSegmenter
from dpl_core.plan.start import starting_point
from dpl_core.spec.job import Job
from dpl_core.spec.settings import Adversarial, Augmentation, Consistency, SegmenterSettings, Size, Training
from dpl_core.store.keys import Stage

RESNET, MOBILE_NET = "resnet18.tv_in1k", "mobilenetv3_large_100.ra_in1k"
PIXEL_SHARE = 0.6  # Of the teacher's pixels, for a transformer, whose cost grows faster than they do.
MOST_STEPS = 20_000
MOST_CROP = 37 * PATCH
SOURCE_WEIGHT = 0.2
UNSEEN_IMAGES, UNSEEN_SHARE = 20, 0.1  # At most this many target images, and this share, measure agreement.
EVERY_PIXEL = Threshold(0.0, None)


@dataclass(frozen=True)
class Student:
    job: Job  # The job with the student's network and settings in place of its own.
    labels: Label  # The teacher's masks of the target images.
    unseen: list[int]  # The indexes of those that the student does not learn from.
    model: TrainSegmenter
    timing: TimeModel
    evaluation: Evaluate | None

    @property
    def stages(self) -> list[Stage]:
        return [self.labels, self.model, self.timing, *filter(None, [self.evaluation])]


def plan_student(job: Job, data: JobData, setup: Setup, teacher: TrainSegmenter) -> Student:
    """`setup` is the teacher's. The student learns from the same data, at its own size."""
    own = student_job(job)

    def sized(images: Images, size: Size | None = own.size) -> Images:
        return replace(images, size=size)

    count = len(setup.target)
    seen = count - min(UNSEEN_IMAGES, math.floor(count * UNSEEN_SHARE))
    labels = Label("student/labels", (Predictor(teacher, setup.target),), EVERY_PIXEL)
    source = replace(setup.labels, images=sized(setup.source, own.source_size or own.size))
    target = sized(setup.target.subset(range(seen)))
    supervision = teacher.supervision
    if supervision:
        labelled = replace(supervision.labels, images=sized(supervision.labels.images))
        supervision = replace(supervision, images=labelled.images, labels=labelled)
    setup = Setup(own, *starting_point(own), source.images, source, target)
    model = replace(
        setup.source_only("student", own.steps.round),
        target=Alignment(target, labels, own.adversarial, own.consistency, SOURCE_WEIGHT),
        supervision=supervision,
    )
    evaluation = None
    if data.test:
        evaluation = Evaluate("student/test", (Predictor(model, sized(data.test.images)),), data.test)
    timing = TimeModel("student/timing", model, target.subset([0]))
    taught = data.labelled_target.images.digests if data.labelled_target else set()
    unseen = [index for index in range(seen, count) if labels.images.files[index].digest not in taught]
    return Student(own, labels, unseen, model, timing, evaluation)


def student_job(job: Job) -> Job:
    """Fills in the student's settings from the teacher's, which already suit the data and the hardware."""
    assert job.student
    given, teacher = job.student, job.training
    backbone = given.backbone or _smaller_than(job.segmenter.backbone)
    is_vit, is_random = is_transformer(backbone), not (job.segmenter.pretrained or given.weights)
    tuned = given.tuned
    if tuned is None:
        tuned = 0 if is_vit and not teacher.tuned and not is_random else 1
    size = given.size or (_fewer_pixels(job.size) if is_vit else job.size)
    source_size = job.source_size
    if source_size and size and job.size:
        source_size = working_size(
            source_size, (math.prod(source_size) * math.prod(size) // math.prod(job.size), 1)
        )
    steps = given.steps or min(
        MOST_STEPS, max(job.steps.round, job.steps.source + job.rounds * job.steps.round)
    )
    rate, head_multiplier = (5e-5, 20) if is_vit and not is_random else (3e-4, 10)
    training = Training(
        batch=teacher.batch,
        crop=(min(teacher.crop[0], MOST_CROP), min(teacher.crop[1], MOST_CROP)),
        learning_rate=rate if tuned else 1.5e-4,
        head_multiplier=head_multiplier if tuned else 10,
        tuned=tuned,
        warmup_steps=steps // 50,
        class_balance=0.25,
        rare_classes=0.5,
        batch_norm="trained" if is_random else "fixed_affine",
    )
    colour = job.augmentation.colour
    segmenter = SegmenterSettings(
        backbone=backbone,
        pretrained=job.segmenter.pretrained,
        weights=given.weights,
        windows=job.segmenter.windows and is_vit,
        head_width=min(64, job.segmenter.head_width),
    )
    return job.model_copy(
        update={
            "segmenter": segmenter,
            "size": size,
            "source_size": source_size,
            "steps": job.steps.model_copy(update={"round": steps}),
            "training": training,
            "augmentation": Augmentation(
                flip=job.augmentation.flip, colour=colour, views=0 if tuned else job.augmentation.views
            ),
            "adversarial": Adversarial(weight=0),
            # A frozen backbone gets its mixed images as views.
            "consistency": Consistency(class_mix=True, colour=min(0.2, colour)) if tuned else Consistency(),
        }
    )


def _smaller_than(teacher: str) -> str:
    if teacher.startswith("test_"):  # timm's toy networks, which `smoke` uses.
        return teacher
    if is_transformer(teacher) and backbone_named(teacher) is not SMALL:
        return SMALL.name
    return MOBILE_NET if teacher.startswith("resnet18") else RESNET


def _fewer_pixels(size: Size | None) -> Size | None:
    if size is None or math.prod(size) <= FEWEST_PIXELS:
        return size
    return working_size(size, (max(FEWEST_PIXELS, round(PIXEL_SHARE * math.prod(size))), 1))
