"""Real exports, which cannot be shipped with the project.

`FORMAT_CASES` names a folder of cases, each with a `job.yaml` and the `expected.json` of `dpl check`.
"""

import json
import os
from pathlib import Path

import pytest

from tests.helpers import dpl

FOLDER = os.environ.get("FORMAT_CASES")
CASES = sorted(path.parent for path in Path(FOLDER).glob("*/expected.json")) if FOLDER else []


@pytest.mark.optional
@pytest.mark.skipif(not CASES, reason="FORMAT_CASES names no folder of collected cases")
@pytest.mark.parametrize("case", CASES or [None], ids=lambda case: case and case.name)
def test_a_collected_case_is_checked_as_expected_and_trains(case, tmp_path, capsys):
    expected = json.loads((case / "expected.json").read_text())
    findings = dpl(capsys, "check", case / "job.yaml", "--json").json
    run = dpl(capsys, "run", case / "job.yaml", "--out", tmp_path, "--set", "resources.device=cpu")
    assert (findings["ok"], run.status) == ((True, 0) if expected["ok"] else (False, 2))
    if expected["ok"]:
        assert (findings["source"]["images"], findings["source"]["pixels"]) == (
            expected["images"],
            expected["pixels"],
        )
    for text in expected.get("mentions", []):
        assert text in "\n".join(findings["problems"])
        assert text in run.err
