import shutil
import sys
from textwrap import dedent

import numpy as np
import pytest
import yaml

from dpl_core.data.check.job import check_job
from dpl_core.errors import InputError, InterruptionError, explained
from dpl_core.spec.documents import resolve_job
from tests.data.files import (
    CLASSES,
    COLOURS,
    counts,
    rgb,
    save_16_bit_colour,
    shapes,
    with_alpha,
    with_palette,
    write_set,
)
from tests.helpers import dpl, load, noise, save, scene_job, write_job

MASKS = [shapes(seed) for seed in range(3)]
STREET = {"road": 0, "sky": 1, "car": 2}


@pytest.fixture
def job(tmp_path):
    save(tmp_path / "target" / "0.png", noise(99))
    return lambda source, **keys: {
        "classes": CLASSES,
        "source": source,
        "target": {"images": str(tmp_path / "target")},
        **keys,
    }


def check(document):
    return check_job(resolve_job(document)).findings()


def pixels(document, role="source"):
    findings = check(document)
    assert findings["problems"] == []
    return {name: count for name, count in findings[role]["pixels"].items() if count}


def test_all_problems_come_at_once_with_files_and_remedies(job, tmp_path, capsys):
    stray = shapes()
    stray[0, 0] = 77
    source = write_set(tmp_path, [*MASKS, stray, shapes()[:20]])
    (tmp_path / "images/0.png").write_bytes(b"")
    (tmp_path / "labels/1.png").unlink()
    (tmp_path / "target/phone.HEIC").write_bytes(b"x")
    outcome = dpl(capsys, "check", write_job(tmp_path, job(source)), "--json")
    assert (outcome.status, outcome.json["ok"]) == (2, False)
    expected = [
        ("images/0.png", "Replace or remove"),
        ("images/1.png", "Add masks"),
        ("labels/3.png (77)", "unmapped: ignore"),
        ("images/4.png (image 48x32, mask 48x20)", "same size"),
        ("phone.HEIC", "Convert"),
    ]
    for file, remedy in expected:
        assert sum(file in problem and remedy in problem for problem in outcome.json["problems"]) == 1
    assert "5 problem(s)" in dpl(capsys, "check", tmp_path / "job.json").out


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file whose reads fail")
@pytest.mark.parametrize("name", ["images/0.png", "labels/0.png", "classes.csv"])
def test_a_failing_disk_makes_no_file_invalid(job, tmp_path, name):
    source = write_set(tmp_path, MASKS) | {"skip_invalid": True, "table": str(tmp_path / "classes.csv")}
    (tmp_path / "classes.csv").write_text("0,ground\n1,box\n2,disc")
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to("/proc/self/mem")  # Nothing is mapped at its start.
    with pytest.raises(OSError, match="Input/output error") as raised:
        check(job(source))
    assert isinstance(shown := explained(raised.value), InterruptionError)
    assert "a disk or file server failed" in str(shown)


def test_skip_invalid_lists_what_it_leaves_out(job, tmp_path):
    source = write_set(tmp_path, MASKS)
    (tmp_path / "images/0.png").write_bytes(b"")
    (tmp_path / "labels/1.png").unlink()
    document = job({**source, "skip_invalid": True})
    assert pixels(document) == counts(MASKS[2])
    assert len(check(document)["source"]["skipped"]) == 2


def test_the_suggested_mapping_can_be_pasted(job, tmp_path):
    source = write_set(tmp_path, [COLOURS[mask] for mask in MASKS])
    [problem] = check(job(source))["problems"]
    pasted = dedent(problem[problem.index("  mapping:") :])
    for name in ("ground", "disc", "box"):  # In the order of their colours.
        pasted = pasted.replace("ignore", name, 1)
    assert pixels(job({**source, **yaml.safe_load(pasted)})) == counts(*MASKS)


def test_255_is_the_second_of_two_classes_throughout_the_job(job, tmp_path):
    binary = [np.uint8(255) * (mask == 2) for mask in MASKS]
    document = job(
        write_set(tmp_path / "a", binary),
        test=write_set(tmp_path / "b", binary, seed=9),
        classes=["no", "yes"],
    )
    assert (
        pixels(document)
        == pixels(document, "test")
        == counts(*(mask == 2 for mask in MASKS), classes=["no", "yes"])
    )


def test_255_is_ignored_beside_0_and_1_but_ambiguous_in_place_of_1(job, tmp_path):
    source = write_set(tmp_path / "a", [np.uint8([0, 1, 255])[mask] for mask in MASKS])
    assert pixels(job(source, classes=CLASSES[:2])) == counts(*MASKS, classes=CLASSES[:2])
    test = write_set(tmp_path / "b", [np.uint8([0, 255, 0])[mask] for mask in MASKS], seed=9)
    [problem] = check(job(source, test=test, classes=CLASSES[:2]))["problems"]
    assert problem.startswith("test: 255 could be 'box'")


def test_palettes_that_disagree_are_not_read_by_index(job, tmp_path):
    source = write_set(tmp_path, [with_palette(MASKS[0], COLOURS), with_palette(2 - MASKS[1], COLOURS[::-1])])
    [problem] = check(job(source))["problems"]
    assert "labels/1.png" in problem
    assert "by colour" in problem


def test_a_palette_may_give_two_classes_one_colour(job, tmp_path):
    source = write_set(tmp_path, [with_palette(mask, COLOURS[[0, 1, 1]]) for mask in MASKS])
    assert pixels(job(source)) == counts(*MASKS)


def test_a_table_matches_classes_in_any_case_and_the_mapping_adds_to_it(job, tmp_path):
    source = write_set(tmp_path, [COLOURS[mask] for mask in MASKS])
    (tmp_path / "t.csv").write_text("name,r,g,b\nGROUND,10,200,30\nBox,200,60,60\nWheel,60,60,220\n")
    source["table"] = str(tmp_path / "t.csv")
    assert "called Wheel" in check(job(source))["problems"][0]
    assert pixels(job({**source, "mapping": {"60,60,220": "Disc"}})) == counts(*MASKS)


def test_masks_may_lie_among_the_images(job, tmp_path):
    write_set(tmp_path / "all", MASKS, "{}.jpg", "{}_mask.png")
    assert pixels(
        job({"images": str(tmp_path / "all"), "labels": str(tmp_path / "all/*_mask.png")})
    ) == counts(*MASKS)


def test_notes_name_a_missing_class_and_reused_test_images(job, tmp_path):
    source, test = write_set(tmp_path / "a", MASKS), write_set(tmp_path / "b", MASKS, seed=9)
    (tmp_path / "b/images/1.png").unlink()
    save(tmp_path / "b/images/1.bmp", load(tmp_path / "a/images/2.png"))
    findings = check(job(source, test=test, classes=[*CLASSES, "tram"]))
    assert findings["ok"]
    assert findings["test"]["also_in_training"] == ["1.bmp"]
    assert ["'tram'" in findings["notes"][0], "also source images" in findings["notes"][1]] == [True, True]


def test_a_test_image_whose_labels_are_trained_on_is_not_scored(job, tmp_path):
    source, test = write_set(tmp_path / "a", MASKS), write_set(tmp_path / "b", MASKS, seed=9)
    shutil.copy(tmp_path / "a/images/2.png", tmp_path / "b/images/1.png")
    scored = check_job(resolve_job(job(source, test=test))).data().test
    assert sorted(file.name for file in scored.images.files) == ["0.png", "2.png"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (lambda data: {"validation": data, "test": data}, "would let test labels choose the model"),
        (
            lambda data: {"test": {**data, "mapping": {9: "box"}, "unmapped": "ignore"}},
            "test: no pixel has a class",
        ),
        (lambda data: {"source": {**data, "mapping": {0: "box"}, "unmapped": "ignore"}}, "only one class"),
        (
            lambda data: {"test": data, "classes": [*CLASSES, "x"], "score_classes": ["x"]},
            "none of 'score_classes'",
        ),
        (lambda data: {"test": {**data, "images": "/no/such"}}, "test.images: /no/such does not exist"),
    ],
)
def test_jobs_whose_score_would_mean_nothing_are_refused(job, tmp_path, keys, message):
    data = write_set(tmp_path, MASKS)
    [problem] = check(job(data) | keys(data))["problems"]
    assert message in problem


def test_test_images_must_have_the_targets_bit_depth(job, tmp_path):
    source, test = write_set(tmp_path / "a", MASKS), write_set(tmp_path / "b", MASKS)
    save(tmp_path / "b/images/0.png", noise()[..., 0].astype(np.uint16) * 16)
    assert "white is unknown" in check(job(source, test=test))["problems"][0]
    shutil.copy(tmp_path / "b/images/0.png", tmp_path / "target/0.png")
    assert check_job(resolve_job(job(source, test=test))).data().test.images.white_level == 4095


def test_a_file_that_changes_after_the_check_stops_the_job(job, tmp_path):
    data = check_job(resolve_job(job(write_set(tmp_path, MASKS)))).data()
    save(tmp_path / "target/0.png", noise(5))
    with pytest.raises(InputError, match=r"0\.png has changed"):
        data.target.read(0)


def street(ids):
    return [np.uint8(ids)[mask] for mask in MASKS]


def test_the_gta5_layout_allows_unequal_sizes(job, tmp_path):
    masks = [with_palette(mask, noise().reshape(-1, 3)[:256]) for mask in street([7, 23, 26])]
    write_set(tmp_path, masks)
    save(tmp_path / "images/0.png", noise(size=(50, 30)))
    assert pixels(job({"layout": "gta5", "root": str(tmp_path)}, classes="cityscapes")) == counts(
        *MASKS, classes=STREET
    )


def test_the_synthia_layout(job, tmp_path):
    for index, mask in enumerate(street([3, 1, 8])):
        save(tmp_path / f"RGB/{index}.png", noise(index))
        save_16_bit_colour(tmp_path / f"GT/LABELS/{index}.png", np.dstack([mask, noise()[..., :2]]))
    assert pixels(job({"layout": "synthia", "root": str(tmp_path)}, classes="cityscapes")) == counts(
        *MASKS, classes=STREET
    )


def test_the_cityscapes_layout_and_its_splits(job, tmp_path):
    def write(split):
        names = (
            f"leftImg8bit/{split}/ulm/u_{{}}_leftImg8bit.png",
            f"gtFine/{split}/ulm/u_{{}}_gtFine_labelIds.png",
        )
        write_set(tmp_path, street([7, 23, 26]), *names)
        save(tmp_path / f"gtFine/{split}/ulm/u_0_gtFine_color.png", noise())

    data = {"layout": "cityscapes", "root": str(tmp_path)}
    write("train")
    assert pixels(job(data, classes="cityscapes")) == counts(*MASKS, classes=STREET)
    audited = data | {"audit_labels": str(tmp_path / "gtFine/train/**/*_labelIds.png")}
    assert pixels(job(data, target=audited, classes="cityscapes"), "audit") == counts(*MASKS, classes=STREET)
    write("val")
    assert check(job(data, classes="cityscapes"))["problems"] == ["source: set 'split' to one of train, val"]
    shutil.rmtree(tmp_path / "gtFine/train")
    findings = check(job({**data, "split": "val"}, classes="cityscapes", target={**data, "split": "train"}))
    assert (findings["ok"], findings["target"]["images"]) == (True, 3)


def test_cityscapes_ids_in_plain_folders_are_not_taken_for_indexes(job, tmp_path):
    source = {**write_set(tmp_path, street([7, 23, 26])), "unmapped": "ignore"}
    assert "mapping: cityscapes" in check(job(source, classes="cityscapes"))["problems"][0]
    assert pixels(job({**source, "mapping": "cityscapes"}, classes="cityscapes")) == counts(
        *MASKS, classes=STREET
    )


def test_the_voc_layout_reads_only_its_split(job, tmp_path):
    write_set(
        tmp_path,
        [with_palette(mask, COLOURS) for mask in MASKS],
        "JPEGImages/{}.jpg",
        "SegmentationClass/{}.png",
    )
    save(tmp_path / "JPEGImages/detection-only.jpg", noise())
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets/Segmentation/train.txt").write_bytes(b"0\r\n2\r\n\r\n")
    assert pixels(job({"layout": "voc", "root": str(tmp_path)})) == counts(MASKS[0], MASKS[2])


@pytest.mark.parametrize("as_colours", [True, False])
def test_the_cvat_layout_with_its_images_elsewhere(job, tmp_path, as_colours):
    masks = [COLOURS[mask] if as_colours else mask for mask in MASKS]
    write_set(tmp_path, masks, "photos/day 1/f.{}.jpg", "export/SegmentationClass/day 1/f.{}.png")
    lines = [f"{name.title()}:{r},{g},{b}::" for name, (r, g, b) in zip(CLASSES, COLOURS, strict=True)]
    (tmp_path / "export/labelmap.txt").write_text("\n".join(["# label:color_rgb:parts:actions", *lines]))
    (tmp_path / "export/ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "export/ImageSets/Segmentation/default.txt").write_text("day 1/f.0\nday 1/f.1\nday 1/f.2\n")
    source = {"layout": "cvat", "root": str(tmp_path / "export"), "images": str(tmp_path / "photos")}
    assert pixels(job(source, classes=CLASSES[::-1])) == counts(*MASKS)


def test_the_roboflow_layout_never_takes_masks_for_images(job, tmp_path):
    write_set(tmp_path / "export/train", MASKS, "{}_jpg.rf.ab.jpg", "{}_jpg.rf.ab_mask.png")
    (tmp_path / "export/train/_classes.csv").write_text("Pixel Value, Class\n0, ground\n1, box\n2, disc")
    data = {"layout": "roboflow", "root": str(tmp_path / "export")}
    assert pixels(job(data, classes=CLASSES[::-1])) == counts(*MASKS)
    assert check(job(data, target=data))["target"]["images"] == 3
    shutil.copytree(tmp_path / "export/train", tmp_path / "copy")
    for folder in ("export/train", "copy"):
        audited = job(data, target=data | {"audit_labels": str(tmp_path / folder / "*_mask.png")})
        assert pixels(audited | {"classes": CLASSES[::-1]}, "audit") == counts(*MASKS)
        read = check_job(resolve_job(audited)).data()
        assert read.audit.images.digest == read.target.digest


def test_folders_that_were_mixed_up_are_named(scenes):
    [problem] = check(scene_job(scenes, target={"images": str(scenes / "test")}))["problems"]
    assert problem.startswith("target: 'images' also finds the masks of 'test'")
    [note] = check(scene_job(scenes, target={"images": str(scenes / "source/images")}))["notes"]
    assert note.startswith("target: 7 of its images are also source images")
    swapped = {"images": str(scenes / "source/labels"), "labels": str(scenes / "source/images")}
    [problem] = check(scene_job(scenes, source=swapped))["problems"]
    assert "swapped" in problem


def test_a_built_in_mapping_adds_to_a_table(job, tmp_path):
    (tmp_path / "more.csv").write_text("value,name\n99,car\n7,sky\n")
    keys = {"mapping": "cityscapes", "table": str(tmp_path / "more.csv")}
    source = write_set(tmp_path, street([7, 23, 99])) | keys
    assert pixels(job(source, classes="cityscapes")) == counts(*MASKS, classes=STREET)


def test_an_accent_matches_whether_it_is_stored_as_one_character_or_two(job, tmp_path):
    (table := tmp_path / "table.csv").write_text("cafe\u0301,0\nbox,1\ndisc,2", encoding="utf-8")
    source = write_set(tmp_path, MASKS) | {"table": str(table), "unmapped": "ignore"}
    classes = ["caf\u00e9", "box", "disc"]
    assert pixels(job(source, classes=classes)) == counts(*MASKS, classes=classes)


def test_a_source_that_reorders_the_classes_asks_what_the_test_masks_hold(job, tmp_path):
    order = {"mapping": {0: "ground", 1: "disc", 2: "box"}}
    source, test = write_set(tmp_path / "a", MASKS) | order, write_set(tmp_path / "b", MASKS, seed=9)
    assert "the value 1 has another class here" in check(job(source, test=test))["problems"][0]
    assert check(job(source, test=test | order))["ok"]


def test_a_mapping_that_changes_nothing_hides_no_swapped_palette(job, tmp_path):
    source = write_set(tmp_path / "a", [with_palette(mask, COLOURS) for mask in MASKS])
    swapped = [with_palette(np.uint8([0, 2, 1])[mask], COLOURS[[0, 2, 1]]) for mask in MASKS]
    document = job(
        source | {"mapping": dict(enumerate(CLASSES))}, test=write_set(tmp_path / "b", swapped, seed=9)
    )
    assert "palette disagrees" in check(document)["problems"][0]


def test_255_beside_1_is_not_taken_for_the_white_of_the_sources_masks(job, tmp_path):
    source = write_set(tmp_path / "a", [np.uint8([0, 255, 255])[mask] for mask in MASKS])
    test = write_set(tmp_path / "b", [np.uint8([0, 1, 255])[mask] for mask in MASKS], seed=9)
    assert "holds both 1 and 255" in check(job(source, test=test, classes=["no", "yes"]))["problems"][0]


def test_a_soft_brush_in_alpha_is_cut_at_half(job, tmp_path):
    alpha = np.tile(np.uint8(np.clip((np.arange(48) - 20) * 40, 0, 255)), (32, 1))
    source = write_set(tmp_path, [with_alpha(rgb(np.uint8(255 * (alpha > 0))), alpha)])
    assert pixels(job(source, classes=["no", "yes"]))["yes"] == (alpha >= 128).sum()


def test_a_mosaic_among_the_test_images_is_refused(job, tmp_path):
    source, test = write_set(tmp_path / "a", MASKS), write_set(tmp_path / "b", MASKS, seed=9)
    save(tmp_path / "b/images/0.png", np.tile(noise(9), (20, 20, 1)))
    save(tmp_path / "b/labels/0.png", np.tile(MASKS[0], (20, 20)))
    assert "0.png is far larger than any target image" in check(job(source, test=test))["problems"][0]
    assert check(job(source, test=test, size=None))["ok"]
