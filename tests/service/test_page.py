"""The jobs page in Chromium, on the outputs of real jobs. `test_jobs_on_ray` watches one that runs."""

import shutil
import socket
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from dpl_core.store.files import write_json
from dpl_core.sweeps.folder import SweepFolder
from service.jobs import transitions
from service.jobs.tables import State
from service.serve import _api
from tests.helpers import scene_job
from tests.service.browsing import chromium, signed_in
from tests.service.recording_ray import recording_ray

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> & <b>fog</b>"
PHONE = {"width": 375, "height": 740}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def database_url(tmp_path):
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture
def site(api, context, scenes, finished, trained):
    """The API on a port, with two finished jobs, a sweep, a prediction, and two people's queued jobs."""

    def add(name, owner, run=None):
        document = (run or finished).plan.job.document() | {"name": name}
        job = transitions.create(context.database, "job", document, None, 8, owner)
        if run:
            shutil.copytree(run.folder.path, context.settings.job_folder(job.id).path)
            shutil.copytree(run.store.root, context.settings.store.root, dirs_exist_ok=True)
            transitions.move(context.database, job, State.SUCCEEDED, "finished")
        return job.id

    ids = {
        "brief": add(MARKUP, "lab-a", finished),
        "longer": add("Day to dusk", "colleague", trained),
        "mine": add("my queued job", "lab-a"),
        "theirs": add("their queued job", "colleague"),
        "sweep": api.post(
            "/v1/sweeps", json={"name": "seeds", "job": scene_job(scenes), "seeds": [0]}
        ).json()["id"],
    }
    masks = transitions.create(context.database, "prediction", {"name": "new frames"}, None, 8)
    counts = {"images": 3, "unreadable": 1, "problems": ["a.png is empty"]}
    write_json(context.settings.job_folder(masks.id).result, counts)
    transitions.move(context.database, masks, State.SUCCEEDED, "finished")
    sweep = SweepFolder(context.settings.job_folder(ids["sweep"]).path)
    trial = sweep.update(sweep.enrol(MARKUP, {}, {"name": "trial", "seed": 0}).id, state="succeeded")
    shutil.copy(trained.folder.result, sweep.trial(trial.id).result)
    with socket.create_server(("127.0.0.1", 0)) as listener, _api(context, listener) as url:
        yield SimpleNamespace(url=url, token=context.sign_in.people.create("lab-a"), ids=ids)


def miou(run):
    return f"{run.result['scores']['adapted']['miou']:.1f}"


def test_the_form_signs_in_and_keeps_the_jobs_address_but_no_token(browser, site):
    with browser.new_page() as page:
        address = f"{site.url}/#/job/{site.ids['longer']}"
        page.goto(address.replace("/#", "/?token=wrong#"))
        assert (page.url, "not right" in page.inner_text("body")) == (address, True)
        page.get_by_label("Token").fill(site.token)
        page.get_by_role("button").click()
        expect(page.locator("h1")).to_have_text("Day to dusk")
        assert (page.url, page.evaluate("document.cookie")) == (address, "")
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_a_job_is_found_by_name_and_shows_its_stages_and_report(browser, site, trained):
    with signed_in(browser, site.url, site.token) as page:
        rows = page.locator("#jobs tbody tr")
        expect(rows).to_have_count(6)
        expect(rows.last.locator(".name a")).to_have_text(MARKUP)
        page.get_by_label("Search by name").fill("TO DUSK")
        expect(rows).to_have_count(1)
        expect(rows.locator(".miou")).to_have_text(miou(trained))
        rows.get_by_role("link", name="Day to dusk").click()
        expect(page.locator("#verdict")).to_have_text(trained.result["verdict"])
        expect(page.locator(".stage")).to_have_count(len(trained.plan.stages))
        expect(page.get_by_role("img", name="source loss by step")).to_be_visible()
        page.locator("summary", has_text="picture").first.click()
        assert page.locator(".stage img").evaluate("image => image.decode().then(() => image.naturalWidth)")
        with page.expect_download() as download:
            page.get_by_role("link", name="result.json").click()
        assert download.value.path().read_bytes() == trained.folder.result.read_bytes()
        with page.expect_popup() as report:
            page.get_by_role("link", name="Report", exact=True).click()
        expect(report.value.locator("#verdict")).to_have_text(trained.result["verdict"])


def test_one_may_cancel_ones_own_job_and_not_a_colleagues(browser, site, api):
    with signed_in(browser, site.url, site.token) as page:
        page.get_by_role("link", name="my queued job").click()
        for action, state in [("Pause", "paused"), ("Resume", "queued"), ("Cancel", "cancelled")]:
            page.get_by_role("button", name=action).click()
            expect(page.locator(".state")).to_have_text(state)
        page.go_back()
        page.get_by_role("link", name="their queued job").click()
        expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
        cancel = f"fetch('v1/jobs/{site.ids['theirs']}/cancel', {{method: 'POST'}}).then(each => each.status)"
        assert page.evaluate(cancel) == 403
    assert api.get(f"/v1/jobs/{site.ids['theirs']}").json()["state"] == "queued"


def test_a_page_on_another_port_cannot_use_the_session(browser, site, api):
    route = f"/v1/jobs/{site.ids['mine']}"
    with signed_in(browser, site.url, site.token) as page, recording_ray() as other_site:
        page.goto(f"{other_site.url}/api/v0/nodes")
        for method, path in [("POST", f"{route}/cancel"), ("GET", route)]:
            with page.expect_response(site.url + path) as answer:
                options = f"{{method: '{method}', mode: 'no-cors', credentials: 'include'}}"
                page.evaluate(f"fetch('{site.url}{path}', {options}).catch(() => null)")
            assert answer.value.status == 401
    assert api.get(route).json()["state"] == "queued"


def test_two_jobs_are_compared_by_class_and_every_view_fits_a_phone(browser, site, finished, trained):
    with signed_in(browser, site.url, site.token, viewport=PHONE) as page:

        def assert_fits():
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

        for name in ("Day to dusk", MARKUP):
            page.get_by_label(f"Compare {name}").check()
        assert_fits()
        page.get_by_role("button", name="Compare 2").click()
        for column, run in enumerate((trained, finished), start=1):
            iou = run.result["scores"]["adapted"]["iou"]
            for row, figure in [("mIoU", miou(run)), ("road", f"{iou['road']:.1f}")]:
                cells = page.locator("#comparison tbody tr", has_text=row).locator("td")
                expect(cells.nth(column)).to_contain_text(figure)
        expect(page.locator("#settings")).to_contain_text("steps.source")
        assert_fits()
        page.goto(f"{site.url}/#/sweep/{site.ids['sweep']}")
        expect(page.locator("#sweep td").first).to_have_text(MARKUP)
        expect(page.locator("#sweep")).to_contain_text(miou(trained))
        assert_fits()
        page.get_by_role("link", name="Jobs").click()
        page.get_by_role("link", name="new frames").click()
        expect(page.locator("main .warning")).to_contain_text("a.png is empty")
        page.goto(f"{site.url}/#/job/{site.ids['brief']}")
        expect(page.locator(".stage").first).to_be_visible()
        assert_fits()
