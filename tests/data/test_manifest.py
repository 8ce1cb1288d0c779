import errno
import os
import shutil

import pytest
from PIL import Image

from dpl_core.data.check.job import check_job
from dpl_core.data.check.manifest import fixed_data
from dpl_core.data.scenes import CLASSES
from dpl_core.errors import InputError, InterruptionError, explained
from dpl_core.spec.documents import resolve_job
from dpl_core.store.folders import JobFolder
from tests.helpers import labelled, load, noise, save, scene_job

FOLDERS = ["source/images", "source/labels", "target/images", "test/images", "test/labels", "val/labels"]


@pytest.fixture
def data(scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in shutil.copytree(data / "source", data / "val").glob("images/*"):
        save(path, 255 - load(path))
    return data


@pytest.fixture
def attempt(data, tmp_path):
    def attempt(**settings):
        job = resolve_job(scene_job(data, validation=labelled(data / "val"), **settings))
        return fixed_data(job, JobFolder(tmp_path / "out"), None, lambda *_: None)

    return attempt


def test_a_job_goes_on_with_the_files_that_it_began_with(data, attempt):
    save(data / "target/images" / os.fsdecode(b"caf\xe9.png"), noise(7))
    first = attempt()
    for folder in FOLDERS:
        save(data / folder / "later.png", noise(1))
        save(data / folder / "0001.png", load(data / folder / "0001.png"), compress_level=9)
    for later in (attempt(), attempt(rounds=3)):
        assert later == first
        assert (later.target.files, later.test.files) == (first.target.files, first.test.files)
        assert (later.source.legend, type(later.test)) == (first.source.legend, type(first.test))


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_changed_or_missing_file_is_named_until_it_is_restored(data, attempt, folder):
    first, path = attempt(), data / folder / "0002.png"
    pixels = load(path)
    for change in (lambda: save(path, pixels[::-1].copy()), lambda: None, path.unlink):
        change()
        with pytest.raises(InputError, match=f"{folder}/0002.png.* since the job began"):
            attempt()
    save(path, pixels)
    assert attempt() == first


def test_changed_weights_are_named(attempt, tmp_path):
    (weights := tmp_path / "weights.pth").write_bytes(b"1")
    attempt(segmenter={"weights": str(weights)})
    weights.write_bytes(b"2")
    with pytest.raises(InputError, match=r"weights\.pth has changed"):
        attempt(segmenter={"weights": str(weights)})


@pytest.mark.parametrize("name", ["ETIMEDOUT", "EHOSTDOWN", "EMFILE", "ENOMEM", "EAGAIN", "EIO"])
def test_only_a_file_that_is_itself_bad_is_skipped(scenes, monkeypatch, name):
    real = Image.open

    def failing(path, **options):
        if str(path).endswith("target/images/0003.png"):
            raise OSError(getattr(errno, name), os.strerror(getattr(errno, name)))
        return real(path, **options)

    monkeypatch.setattr(Image, "open", failing)
    with pytest.raises(OSError, match=r"0003\.png") as raised:
        check_job(resolve_job(scene_job(scenes, target={"skip_invalid": True})))
    assert isinstance(shown := explained(raised.value), InterruptionError)
    assert "0003.png" in str(shown)


def test_a_store_that_cannot_be_written_is_explained_with_its_remedy():
    read_only, denied = (OSError(code, os.strerror(code), "/store") for code in (errno.EROFS, errno.EACCES))
    assert "is read-only" in str(explained(read_only))
    assert str(explained(denied)).startswith("/store: Permission denied. Give")


def test_a_changed_class_table_is_named(attempt, tmp_path):
    (table := tmp_path / "table.txt").write_text("\n".join(CLASSES))
    attempt(source={"table": str(table)})
    table.write_text("\n".join(reversed(CLASSES)))
    with pytest.raises(InputError, match=r"table\.txt has changed"):
        attempt(source={"table": str(table)})
