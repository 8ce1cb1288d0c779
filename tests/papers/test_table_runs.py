"""Each of the papers' tables runs to its end. `test_sweeps_on_ray` runs one of them through the service."""

from functools import partial

import pytest

from dpl_core.run import run_job, train_here
from dpl_core.spec.papers import TABLES
from dpl_core.store.stages import Store
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.formats import as_csv, as_latex, as_markdown
from dpl_core.sweeps.table import build_table
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from tests.helpers import CPU, TWO_CORES, scene_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("tables"))


@pytest.mark.parametrize("name", TABLES)
def test_a_table_gets_every_row_and_column_of_the_paper(scenes, store, tmp_path, name):
    audited = {"images": str(scenes / "test/images"), "audit_labels": str(scenes / "test/labels")}
    sweep = resolve_sweep({"job": scene_job(scenes, target=audited), "table": name})
    folder, paper = SweepFolder(tmp_path), TABLES[name]
    for (trial,) in known_variants(sweep):
        record = folder.enrol(trial.variant, trial.settings, trial.job.document())
        run_job(trial.job, store, folder.trial(record.id), lambda: TWO_CORES, partial(train_here, CPU))
        folder.update(record.id, state="succeeded")
    table = build_table(sweep, folder)
    assert [(row["variant"], tuple(row["scores"])) for row in table["rows"]] == [
        (row.label, paper.columns) for row in paper.rows
    ]
    score = f"{table['rows'][-1]['scores'][paper.columns[0]]['mean']:.1f}"
    assert score in as_markdown(table)
    assert score in as_latex(table)
    assert paper.rows[-1].label in as_csv(table)
