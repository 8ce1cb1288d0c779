"""Lists: their filters, and that what they keep for speed is never stale."""

import pytest
from sqlalchemy import delete, update

from dpl_core.store.files import write_json
from service.api import listing
from service.jobs import search, transitions
from service.jobs.tables import JobRow, State, TransitionRow
from tests.helpers import scene_job

NAMES = ["Dusk 50%", "dusk_5", "dusk-5", 'Große "Straße"', "fog", "a\\b OR c*"]


def names(api, **query):
    return [job["name"] for job in api.get("/v1/jobs", params=query).json()["items"]]


@pytest.mark.parametrize("candidates", [search.CANDIDATES, 1], ids=["rare names", "common names"])
def test_a_part_of_a_name_is_text_in_any_case_and_combines_with_other_filters(
    api, context, candidates, monkeypatch
):
    monkeypatch.setattr(search, "CANDIDATES", candidates)
    for number, name in enumerate(NAMES):
        job = transitions.create(context.database, "job", {"name": name}, None, 8, f"lab-{number % 2}")
    for part in ("DUSK", "%", "50%", "k_5", "_", "STRASSE", '"str', "\\b or", "c*", "g", "", "snow"):
        assert names(api, name=part) == [each for each in NAMES[::-1] if part.casefold() in each.casefold()]
    assert names(api, name="dusk", owner="lab-1", state="queued") == ["dusk_5"]
    assert names(api, owner="nobody") == []
    first = api.get("/v1/jobs", params={"name": "dusk", "limit": 2}).json()
    assert names(api, name="dusk", cursor=first["next_cursor"]) == ["Dusk 50%"]
    assert api.get("/v1/jobs", params={"name": "a\0b"}).status_code == 422

    with context.database.begin() as session:  # SQLite gives the next job the same number.
        session.execute(delete(TransitionRow))
        session.execute(delete(JobRow).where(JobRow.id == job.id))
    transitions.create(context.database, "job", {"name": "snow"}, None, 8)
    assert (names(api, name="snow"), names(api, name="b or")) == (["snow"], [])


def test_a_list_shows_what_the_status_does_all_through_a_jobs_life(api, context, scenes, monkeypatch):
    job_id = api.post("/v1/jobs", json=scene_job(scenes, priority=3)).json()["id"]
    folder = context.settings.job_folder(job_id)

    def listed():
        status = api.get(f"/v1/jobs/{job_id}").json()
        for _ in range(2):
            assert api.get("/v1/jobs").json() == {"items": [status], "next_cursor": None}
        return status

    def change(**values):
        with context.database.begin() as session:
            session.execute(update(JobRow).values(values))

    def move(state):
        transitions.move(context.database, transitions.find(context.database, job_id), state, "by the test")

    assert listed()["priority"] == 3
    change(waiting_for="a GPU")
    assert listed()["waiting_for"] == "a GPU"
    for state, fraction in [(State.RUNNING, 0.2), (State.CANCELLED, 0.4)]:
        move(state)
        listed()
        folder.events.report_progress("source", fraction)
        assert listed()["progress"]["fraction"] == fraction
    move(State.SUCCEEDED)
    change(mirrored_version=JobRow.version)
    assert listed()["result"] is None  # As while a file server is late.
    scores = {"source_only": 40, "source_only_long": 30, "labelled_only": 60, "adapted": 50}
    write_json(folder.result, {"scores": {name: {"miou": miou, "iou": {}} for name, miou in scores.items()}})
    assert [listed()[key] for key in ("miou", "gain")] == [50, 10]

    listing._kept.clear()  # As after a restart.
    monkeypatch.setattr(listing, "job_view", None)
    change(mlflow_error="its run is gone")
    assert listed()["mlflow"]["error"] == "its run is gone"
