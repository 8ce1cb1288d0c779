import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dpl_core.data.formats.listing import Listing, list_pictures
from dpl_core.data.formats.pairing import pair_by_name
from dpl_core.data.formats.problems import Fault, Faults
from dpl_core.errors import InputError

stems = st.sets(st.from_regex(r"([ab]/)?[aL1é道][aL1 _.-]{0,4}", fullmatch=True), min_size=1, max_size=8)
suffixes = st.sampled_from(["", "_L", "_mask", "-seg", ".labels", "_1stHO", "_gtFine_labelIds"])


def paired(images, masks):
    faults = Faults()
    origins, _ = pair_by_name(Listing(Path(), sorted(images)), Listing(Path(), sorted(masks)), faults)
    faults.counts.update(Fault.NO_MASK for origin in origins.values() if not origin.files)
    return {image: origin.files[0] for image, origin in origins.items() if origin.files}, dict(faults.counts)


@given(stems=stems, suffix=suffixes, ending=st.sampled_from([".png", ".PNG", ".tiff"]))
def test_any_names_pair_under_one_suffix(stems, suffix, ending):
    expected = {f"{stem}.jpg": unicodedata.normalize("NFD", stem) + suffix + ending for stem in stems}
    assert paired(expected, expected.values()) == (expected, {})


@given(numbers=st.sets(st.integers(0, 30), min_size=3), suffix=suffixes, data=st.data())
def test_a_missing_file_never_shifts_the_other_pairs(numbers, suffix, data):
    expected = {f"frame_{number}.jpg": f"frame_{number}{suffix}.png" for number in numbers}
    no_mask, no_image = data.draw(st.permutations(sorted(expected)))[:2]
    pairs, faults = paired(expected.keys() - {no_image}, set(expected.values()) - {expected[no_mask]})
    assert pairs == {image: mask for image, mask in expected.items() if image not in (no_mask, no_image)}
    assert faults == {Fault.NO_MASK: 1, Fault.NO_IMAGE: 1}


@pytest.mark.parametrize(
    ("images", "masks", "pairs", "faults"),
    [
        (["a.jpg", "b.jpg"], ["a_L.png", "b.png"], {"a.jpg": "a_L.png", "b.jpg": "b.png"}, {}),
        (["7_sat.jpg"], ["7_mask.png"], {"7_sat.jpg": "7_mask.png"}, {}),
        (["a.jpg"], ["a.jpg.png"], {"a.jpg": "a.jpg.png"}, {}),
        (["a.jpg"], ["a_1stHO.png", "a_2ndHO.png"], {}, {Fault.SEVERAL_MASKS: 1}),
        (["a.jpg", "a.png"], ["a.png"], {}, {Fault.SAME_NAME: 1}),
        (["a_0000.png", "a_0001.png"], ["a.png"], {}, {Fault.SAME_NAME: 1}),
        (["img_1.png", "img_01.png"], ["mask_1.png"], {}, {Fault.SAME_NAME: 1}),
        (["img_1.png"], ["mask_1.png", "gt_1.png"], {}, {Fault.SEVERAL_MASKS: 1}),
        (["train_1.png"], ["test_mask_1.png"], {}, {Fault.NO_MASK: 1, Fault.NO_IMAGE: 1}),
        (["frame_0000.png"], ["frame_0001.png"], {}, {Fault.NO_MASK: 1, Fault.NO_IMAGE: 1}),
        (["A.jpg", "b.jpg"], ["a.png", "b.png"], {"A.jpg": "a.png", "b.jpg": "b.png"}, {}),
        (["x/a.jpg"], ["y/a.png"], {}, {Fault.NO_MASK: 1, Fault.NO_IMAGE: 1}),
        (["a.jpg", "b.jpg"], ["a_2.png", "b.png"], {"b.jpg": "b.png"}, {Fault.NO_MASK: 1, Fault.NO_IMAGE: 1}),
    ],
)
def test_pairing_examples(images, masks, pairs, faults):
    assert paired(images, masks) == (pairs, faults)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("s{}_0000.png", "s{}.png"),
        ("case_{:03}_0000.png", "case_{:03}_seg.png"),
        ("image_{}.png", "mask_{}.png"),
        ("img{}.png", "Label-{:04}.png"),
        ("{}.jpg", "m_{}.png"),
        ("cell_{}.tif", "mask_{}.tif"),
        ("image_{}_0000.png", "mask_{}.png"),
        ("IMG_{}.JPG", "img_{}_L.png"),
        ("tile_image_{}_a.png", "tile_mask_{}_a.png"),
        ("case{}/image.png", "case{}/mask.png"),
        ("p{}.ome.tif", "gt_p{}.tif"),
    ],
)
def test_names_pair_as_people_write_them_and_a_gap_shifts_nothing(image, mask):
    expected = {image.format(number): mask.format(number) for number in (0, 1, 2, 10, 11)}
    assert paired(expected, expected.values()) == (expected, {})
    found = paired([*expected, image.format(3)], [*expected.values(), mask.format(4)])
    assert found == (expected, {Fault.NO_MASK: 1, Fault.NO_IMAGE: 1})


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_hidden_and_system_files_are_passed_over(tmp_path):
    litter = [
        ".DS_Store",
        "._a.png",
        "Thumbs.db",
        "desktop.ini",
        "__MACOSX/a.png",
        ".thumbnails/a.png",
        "notes.txt",
    ]
    touch(tmp_path, "a.png", "夜 景/B.JPG", *litter)
    (tmp_path / "夜 景" / "loop").symlink_to(tmp_path)
    assert list_pictures(tmp_path).names == ["a.png", "夜 景/B.JPG"]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("", ["a.jpg", "b.JPG", "b.png", "sub/c.jpg"]),
        ("*.jpg", ["a.jpg", "b.JPG"]),
        ("**/*.jpg", ["a.jpg", "b.JPG", "sub/c.jpg"]),
        ("s*", ["sub/c.jpg"]),
    ],
)
def test_globs_work_below_a_folder_with_brackets(tmp_path, pattern, names):
    touch(tmp_path / "[2024] drive", "a.jpg", "b.JPG", "b.png", "sub/c.jpg")
    assert list_pictures(tmp_path / "[2024] drive" / pattern).names == names


@pytest.mark.parametrize(
    "path", ["root/../private", "root/folder-link", "root/files", "root/*", "*/a.png", "root-2"]
)
def test_nothing_outside_the_roots_is_listed(tmp_path, path):
    touch(tmp_path, "private/a.png", "root/files/b.png", "root-2/a.png")
    (tmp_path / "root/folder-link").symlink_to(tmp_path / "private")
    (tmp_path / "root/files/link.png").symlink_to(tmp_path / "private/a.png")
    with pytest.raises(InputError, match="outside the data roots"):
        list_pictures(tmp_path / path, [tmp_path / "root"])


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dpl_core.data.formats.listing.MAX_FILES", 2)
    touch(tmp_path, "a.png", "b.png", "c.png")
    with pytest.raises(InputError, match="more than 2 pictures"):
        list_pictures(tmp_path)
