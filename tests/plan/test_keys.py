import shutil
from dataclasses import replace

import pytest

from dpl_core.spec.documents import merge, parse_overrides
from dpl_core.spec.settings import Method, Section
from tests.helpers import load, plan_of, save, scene_job

# Each setting, another value for it, and the first stage that it must invalidate.
FIRST_INVALIDATED = {
    "seed=1": "source",
    "size=[64, 64]": "source",
    "segmenter.backbone=resnet18": "source",
    "segmenter.pretrained=true": "source",
    "segmenter.head_width=8": "source",
    "steps.source=5": "source",
    "training.batch=4": "source",
    "training.crop=[64, 96]": "source",
    "training.optimizer=sgd": "source",
    "training.learning_rate=0.5": "source",
    "training.head_multiplier=2": "source",
    "training.weight_decay=0": "source",
    "training.horizon=2": "source",
    "training.tuned=0.5": "source",
    "training.warmup_steps=2": "source",
    "training.decay_power=1": "source",
    "training.class_balance=0.5": "source",
    "training.rare_classes=0.5": "source",
    "training.rare_temperature=0.05": "source",
    "training.layer_decay=0.9": "source",
    "segmenter.windows=true": "source",
    "training.bias_multiplier=2": "source",
    "training.drop_every=2": "source",
    "segmenter.head=deeplab_v2": "source",
    "source_size=[64, 64]": "source",
    "stretch=true": "source",
    "translator.network=cyclegan": "naive-translator",
    "translator.flip=false": "naive-translator",
    "steps.translator_epochs=3": None,  # The steps are given.
    "dpit.perception=single": "dpit",
    "pseudo_labels.fusion=max": "round-1/pseudo-labels",
    "sharing=backbone": "round-1/target-path",
    "recipe=bdl": "iteration-1/translator",
    "bdl.iterations=1": None,  # These three belong to that recipe.
    "bdl.translate=false": None,
    "bdl.probe=true": None,
    "max_images=5": "source",
    "guard=true": "round-0/predictions",
    "recipe=self_training": "round-1/pseudo-labels",
    "consistency.teacher=0.9": "pretrain",
    "consistency.confidence=0.5": "pretrain",
    "consistency.class_mix=true": "pretrain",
    "consistency.colour=0.5": "pretrain",
    "consistency.mask=0.5": "pretrain",
    "consistency.mask_block=14": "pretrain",
    "consistency.clean_teacher=true": "pretrain",
    "one_schedule=true": None,
    "steps.calibration=2": None,  # Only self-training has that stage.
    "training.batch_norm=frozen": "source",
    "augmentation.flip=false": "source",
    "augmentation.zoom=1": "source",
    "augmentation.colour=0": "source",
    "augmentation.views=20": "source",
    "training.keep_statistics=true": "pretrain",
    "restart_multiplier=0.5": "pretrain",
    "steps.labelled=5": None,  # The job has no labelled target images.
    "labelled_multiplier=2": None,
    "steps.translator=5": "naive-translator",
    "translator.width=8": "naive-translator",
    "translator.batch=4": "naive-translator",
    "translator.crop=[48, 48]": "naive-translator",
    "translator.learning_rate=0.5": "naive-translator",
    "translator.cycle_weight=1": "naive-translator",
    "translator.identity_weight=1": "naive-translator",
    "translator.pool=1": "naive-translator",
    "steps.pretrain=5": "pretrain",
    "adversarial.weight=0.5": "pretrain",
    "adversarial.width=8": "pretrain",
    "adversarial.learning_rate=0.5": "pretrain",
    "correction.margin=0.5": "warmup-1/corrected-labels",
    "correction.gate=false": "warmup-1/corrected-labels",
    "correction.gate_images=3": "warmup-1/corrected-labels",
    "correction.fill_ignored=true": "warmup-1/corrected-labels",
    "pseudo_labels.rule=fixed": "warmup-1/corrected-labels",
    "pseudo_labels.cap=0.8": "warmup-1/corrected-labels",
    "pseudo_labels.warmup_quantile=0.5": "warmup-1/corrected-labels",
    "steps.warmup=5": "warmup-1/target-path",
    "warmup_rounds=2": "warmup-2/corrected-labels",
    "steps.dpit=5": "dpit",
    "dpit.perceptual_weight=1": "dpit",
    "dpit.reconstruction_weight=1": "dpit",
    "dpit.warm_start=true": "dpit",
    "pseudo_labels.quantiles=[0.1]": "round-1/pseudo-labels",
    "pseudo_labels.neighbours=5": "warmup-1/pseudo-labels",
    "pseudo_labels.fill_gaps=3": "round-1/pseudo-labels",
    "pseudo_labels.target_weight=0.7": "round-1/pseudo-labels",
    "steps.round=5": "round-1/source-path",
    "dual_weight=0.55": "round-1/dual/test",
    "rounds=2": "round-2/pseudo-labels",
    "control=false": None,
    "checkpoint_seconds=1": None,
    "checkpoint_steps=1": None,
    "name=other": None,
    "resources.workers=2": None,
    "classes=[a, b, c, d, e, f]": None,
    "score_classes=[sky]": None,
    "dpit.reconstruction_weight=10.0": None,
}


def keys(document):
    return {stage.name: stage.key for stage in plan_of(document).stages}


def invalidated(before, after):
    known = set(keys(before).values())
    return [name for name, key in keys(after).items() if key not in known]


@pytest.mark.parametrize(("override", "first"), FIRST_INVALIDATED.items())
def test_a_setting_invalidates_from_the_first_stage_that_it_changes(scenes, override, first):
    job = scene_job(scenes)
    assert next(iter(invalidated(job, merge(job, parse_overrides([override])))), None) == first


def test_every_setting_is_in_that_table():
    settings = set()
    for name, field in Method.model_fields.items():
        inner = type(field.default).model_fields if isinstance(field.default, Section) else [None]
        settings |= {".".join(filter(None, [name, part])) for part in inner}
    covered = {override.partition("=")[0] for override in FIRST_INVALIDATED}
    assert settings - covered == {"segmenter.weights", "segmenter.revision", "budget_minutes"}


def test_weights_are_keyed_by_content_or_revision(scenes, tmp_path):
    def source_key(**segmenter):
        return keys(scene_job(scenes, segmenter={"pretrained": True, **segmenter}))["source"]

    for name, content in {"a": b"1", "copy": b"1", "b": b"2"}.items():
        (tmp_path / name).write_bytes(content)
    first, copy, other = (source_key(weights=str(tmp_path / name)) for name in ("a", "copy", "b"))
    assert first == copy != other
    assert source_key(revision="abc") != source_key(revision="def")


def test_moving_renaming_and_reencoding_files_changes_no_key(scenes, tmp_path):
    for path in scenes.rglob("*.png"):
        save(tmp_path / path.relative_to(scenes).with_name(f"{99 - int(path.stem)}.tif"), load(path))
    assert keys(scene_job(tmp_path)) == keys(scene_job(scenes))


def with_one_pixel_changed(scenes, tmp_path, name):
    shutil.copytree(scenes, tmp_path, dirs_exist_ok=True)
    pixels = load(tmp_path / name)
    pixels[0, 0] = pixels[0, 0] == 0
    save(tmp_path / name, pixels)
    return invalidated(scene_job(scenes), scene_job(tmp_path))


def test_the_baselines_do_not_depend_on_target_images(scenes, tmp_path):
    changed = with_one_pixel_changed(scenes, tmp_path, "target/images/0000.png")
    assert "pretrain" in changed
    assert not {"source", "source/test", "control", "control/test"} & set(changed)


def test_a_source_label_reaches_the_segmenters_but_not_the_naive_translator(scenes, tmp_path):
    changed = with_one_pixel_changed(scenes, tmp_path, "source/labels/0000.png")
    assert {"source", "dpit"} <= set(changed)
    assert "naive-translator" not in changed


def test_a_test_label_reaches_only_evaluations(scenes, tmp_path):
    kinds = {stage.name: stage.kind for stage in plan_of(scene_job(scenes)).stages}
    assert {kinds[name] for name in with_one_pixel_changed(scenes, tmp_path, "test/labels/0000.png")} == {
        "Evaluate"
    }


def test_a_training_stage_refuses_held_out_labels(scenes):
    plan = plan_of(scene_job(scenes))
    with pytest.raises(TypeError, match="only source labels"):
        replace(plan.stages[0], labels=plan.data.test)


def test_the_plan_follows_algorithm_1(scenes):
    plan = plan_of(scene_job(scenes, rounds=3, warmup_rounds=2))
    stages, data = {stage.name: stage for stage in plan.stages}, plan.data
    labels = stages["round-2/pseudo-labels"]
    assert [
        (predictor.model.name, predictor.images, predictor.weight) for predictor in labels.predictors
    ] == [
        ("round-1/target-path", data.target, 0.5),
        ("round-1/source-path", stages["dpit/target-to-source"], 0.5),
    ]
    source_path, target_path = stages["round-2/source-path"], stages["round-2/target-path"]
    assert (source_path.images, source_path.target.images) == (
        data.source.images,
        stages["dpit/target-to-source"],
    )
    assert (target_path.images, target_path.target.images) == (stages["dpit/source-to-target"], data.target)
    assert source_path.target.labels is target_path.target.labels is labels
    assert source_path.labels is target_path.labels is stages["warmup-2/corrected-labels"].correction.labels
    quantiles = [
        stages[f"{name}/pseudo-labels"].threshold.quantile
        for name in ("warmup-2", "round-1", "round-2", "round-3")
    ]
    assert quantiles == [0.65, 0.3, 0.25, 0.25]
    control, source = stages["control"], stages["source"]
    assert control.steps == 4 + 4 + 2 * 4 + 3 * 4
    assert (control.target, control.training, control.augmentation) == (
        None,
        source.training,
        source.augmentation,
    )
