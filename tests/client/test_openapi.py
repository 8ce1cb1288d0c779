"""The API explains itself: its examples work, its results have their stated types, and /docs is local."""

import json
import re

import pytest

from dpl_core.plan.description import describe_plan
from dpl_core.store.files import write_json
from dpl_core.sweeps.folder import SweepFolder
from dpl_core.sweeps.table import build_table
from dpl_core.sweeps.trials import known_variants, resolve_sweep
from service.api.results import JobResult, PlanResult, SweepTable
from service.kinds import KINDS
from tests.client.helpers import require_type
from tests.helpers import scene_job


@pytest.fixture
def openapi(api):
    return api.get("/openapi.json").json()


def test_operations_have_unique_readable_ids_and_every_reference_resolves(openapi):
    ids = [each["operationId"] for methods in openapi["paths"].values() for each in methods.values()]
    assert len(ids) == len(set(ids))
    assert {"submit_job", "list_sweeps", "get_prediction_artifact", "get_sweep_table", "upload_file"} < set(
        ids
    )
    assert set(re.findall(r'schemas/([^"]+)"', json.dumps(openapi))) <= set(openapi["components"]["schemas"])
    result = json.dumps(openapi["components"]["schemas"]["JobView"]["properties"]["result"])
    assert re.findall(r"schemas/(\w+)", result) == [
        "JobResult",
        "SweepTable",
        "PlanResult",
        "PredictionResult",
    ]


def test_every_example_is_accepted_once_its_folders_exist(api, openapi, succeeded, tmp_path):
    for route in (*(kind.route for kind in KINDS.values()), "/v1/uploads"):
        text = json.dumps(
            openapi["paths"][route]["post"]["requestBody"]["content"]["application/json"]["example"]
        )
        for folder in re.findall(r'"/(data/[^"]+)"', text):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        text = re.sub(r"job:\w+", f"job:{succeeded}", text.replace('"/data/', f'"{tmp_path}/data/'))
        answer = api.post(route, json=json.loads(text))
        assert answer.is_success, answer.text


def test_the_docs_page_loads_nothing_from_elsewhere(api):
    page = api.get("/docs").text
    assert ("://" in page, '"validatorUrl": null' in page) == (False, True)
    links = re.findall(r'(?:href|src)="([^"]+)"', page)
    assert [api.get(link).status_code for link in links] == [200] * 3


def test_real_results_have_exactly_their_stated_types(finished, automatic, scenes, tmp_path):
    for run in (finished, automatic):
        require_type(JobResult, run.result)
        require_type(PlanResult, describe_plan(run.plan, run.result["choices"], run.store, None))
    sweep, folder = resolve_sweep({"job": scene_job(scenes), "table": "dpl-1"}), SweepFolder(tmp_path)
    for number, (trial,) in enumerate(known_variants(sweep)):
        record = folder.enrol(trial.variant, trial.settings, trial.job.document())
        write_json(folder.trial(record.id).result, finished.result)
        folder.update(record.id, state="succeeded" if number else "waiting")
    table = build_table(sweep, folder)
    assert table["columns"]
    require_type(SweepTable, table)


def test_a_result_passes_through_as_it_was_written(api, context, succeeded):
    result = {"scores": {"adapted": {"miou": 1}}, "from_a_later_version": [None]}
    write_json(context.settings.job_folder(succeeded).result, result)
    assert api.get("/v1/jobs").json()["items"][0]["result"] == result
