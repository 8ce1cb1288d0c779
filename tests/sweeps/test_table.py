import csv
import io

import pytest

from dpl_core.store.files import write_json
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import as_csv, as_latex, as_markdown, overview
from dpl_core.sweeps.table import build_table
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from tests.helpers import scene_job

NAME = "=a|b_c & <d> 5% \\"


def table_with(folder, outcomes, **document):
    """An outcome is a validation score and a test score, or an error."""
    sweep, folder = resolve_sweep({"seeds": [0, 1], **document}), SweepFolder(folder)
    trials = [trial for trials in known_variants(sweep) for trial in trials]
    for trial, outcome in zip(trials, outcomes, strict=True):
        record = folder.enrol(trial.variant, trial.settings, trial.job.document())
        if isinstance(outcome, str):
            folder.update(record.id, state="failed", error=outcome)
            continue
        validation, test = (score and {"miou": score, "iou": {NAME: score / 2}} for score in outcome)
        last = {"target_path": test} | ({"validation": validation} if validation else {})
        write_json(
            folder.trial(record.id).result,
            {"selected_round": 0, "rounds": [last], "scores": {"adapted": test}},
        )
        folder.update(record.id, state="succeeded")
    return build_table(sweep, folder)


def test_the_best_is_chosen_by_validation_among_variants_that_wholly_succeeded(scenes, tmp_path):
    outcomes = [(40, 90), (44, 96), (50, 10), (52, 10), (99, 99), "the loss became NaN"]
    table = table_with(tmp_path, outcomes, job=scene_job(scenes), grid={"rounds": [1, 2, 3]})
    assert table["best"] == "rounds=2"
    assert table["rows"][0]["scores"]["adapted"] == {
        "mean": 93,
        "spread": pytest.approx(18**0.5),
        "values": [90, 96],
    }
    assert overview(table).rows == [
        ["rounds=1", "42.0 ± 2.8", "93.0 ± 4.2"],
        ["rounds=2 (best on validation)", "51.0 ± 1.4", "10.0 ± 0.0"],
        ["rounds=3 (seed 1 failed)", "99.0", "99.0"],
    ]


def test_a_papers_table_in_every_format(scenes, tmp_path):
    table = table_with(
        tmp_path, ["NaN", "NaN", (None, 20), (None, 22)], job=scene_job(scenes), table="dpl-11"
    )
    assert table["best"] is None  # Test scores choose nothing.
    markdown, latex = as_markdown(table), as_latex(table)
    assert "| No warm-up (failed) |  | 49.0 |\n| Warm-up | 21.0 ± 1.4 | 52.8 |" in markdown
    assert "GTA5 to Cityscapes" in markdown
    assert r"| Variant | =a\|b\_c \& \<d\> 5% \\ |" in markdown
    assert r"Warm-up & 21.0 $\pm$ 1.4 & 52.8 \\" in latex
    assert r"=a\textbar{}b\_c \& \textless{}d\textgreater{} 5\% \textbackslash{} \\" in latex
    assert list(csv.reader(io.StringIO(as_csv(table))))[1:] == [
        ["No warm-up", "failed", "", "", "", "", "", ""],
        ["Warm-up", "succeeded", "target_path", "", "21.00", "1.41", "2", "52.8"],
        ["Warm-up", "succeeded", "target_path", f"'{NAME}", "10.50", "0.71", "2", ""],
    ]
