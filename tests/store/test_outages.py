"""A disk that cannot answer is never taken for one that lacks a file."""

import errno
import os
import re

import pytest

from dpl_core.disk import exists, is_dir, is_file, matching
from dpl_core.store.garbage import find_garbage
from dpl_core.store.pins import pin
from dpl_core.store.stages import Store
from tests.helpers import REPOSITORY, plan_of, scene_job


def test_absent_paths_are_no_error(tmp_path):
    (tmp_path / "a").mkdir()
    (file := tmp_path / "a/b.txt").touch()
    (tmp_path / "loop").symlink_to("loop")
    assert (is_file(file), is_dir(file), is_dir(file.parent), exists(file)) == (True, False, True, True)
    assert not any(exists(tmp_path / name) for name in ("b", "a/b.txt/c", "loop", "x" * 300, "\0"))
    assert (matching(tmp_path, "*/*.txt"), matching(tmp_path / "b", "*")) == ([file], [])


@pytest.mark.parametrize(("call", "place"), [("stat", "run"), ("scandir", "store/holds")])
def test_no_garbage_is_found_during_an_outage(scenes, tmp_path, monkeypatch, call, place):
    store, stages, real = Store(tmp_path / "store"), plan_of(scene_job(scenes)).stages, getattr(os, call)
    (tmp_path / "run").mkdir()
    pin(store, tmp_path / "run", stages)

    def failing(path, **options):
        if str(path) == str(tmp_path / place):
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(path, **options)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(OSError, match="Stale"):
        find_garbage(store, finished_too=False)


def test_the_source_uses_none_of_the_methods_that_hide_errors():
    hiding = re.compile(r"(?<!\bentry)(?<!\bdisk)\.(exists|is_dir|is_file|glob)[(,]")
    files = [file for top in ("dpl_core", "service", "workers") for file in (REPOSITORY / top).rglob("*.py")]
    assert files
    assert [file.name for file in files if hiding.search(file.read_text())] == []
