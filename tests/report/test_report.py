import csv
import shutil

import numpy as np
import psutil
import pytest

from dpl_core.report.charts import gain_chart, rounds_chart
from dpl_core.report.verdict import verdict
from tests.helpers import (
    copy_of_store,
    dpl,
    finish,
    labelled,
    load,
    save,
    scene_job,
    weight_digests,
    write_job,
)
from workers.tracking.runs import metric_names

NAMES = [
    "car (parked)",
    "wall, brick",
    "<script>alert(1)</script>",
    "=1+1",
    "[bold]道路[/red]",
    "{{ 7*7 }}",
    "absent",
]


@pytest.fixture(scope="module")
def oddly_named(trained, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    shutil.copytree(scenes / "test", folder / "test")
    for kind in ("images", "labels"):
        shutil.copy(scenes / "source" / kind / "0000.png", folder / "test" / kind / "<img src=x>.png")
    steps = trained.plan.job.steps.model_dump()
    return finish(
        scene_job(scenes, name="<b>job</b>", classes=NAMES, steps=steps, test=labelled(folder / "test")),
        folder,
    )


@pytest.mark.parametrize(
    ("short", "long", "expected"),
    [
        (
            (10, 8, 12),
            (4, 1, 7),
            ["beat both", "against 46.0 for the source-only control", "+4.0", "unlikely to be noise"],
        ),
        ((10, 8, 12), (1, -1, 3), ["beat both", "could be noise", "-1.0 to +3.0"]),
        ((2, -1, 5), (1, 0.5, 2), ["beat both", "+2.0 over the source-only model could be", "-1.0 to +5.0"]),
        ((10, 8, 12), (-2, -3, -1), ["did not beat", "-2.0", "unlikely to be noise"]),
        (
            (-1, -3, 1),
            (4, 1, 7),
            ["did not beat", "against 51.0 for the source-only model", "could be noise"],
        ),
        ((3, None, None), None, ["beat the source-only model", "one test image"]),
    ],
)
def test_the_verdict_is_judged_against_the_better_baseline(short, long, expected):
    given = {"source_only": short, "source_only_long": long}
    gains = {
        name: dict(zip(("miou", "low", "high"), gain, strict=True)) for name, gain in given.items() if gain
    }
    scores = {"adapted": {"miou": 50}} | {name: {"miou": 50 - gain["miou"]} for name, gain in gains.items()}
    sentence = verdict(scores, gains)
    assert [part for part in expected if part not in sentence] == []


def test_with_labels_the_verdict_is_judged_against_those_labels_alone():
    given = {"source_only": (20, 15, 25), "labelled_only": (-1, -2, -0.5)}
    gains = {name: dict(zip(("miou", "low", "high"), gain, strict=True)) for name, gain in given.items()}
    scores = {"adapted": {"miou": 70}, "source_only": {"miou": 50}, "labelled_only": {"miou": 71}}
    assert "did not beat the best baseline: 70.0 mIoU against 71.0 for those labels" in verdict(scores, gains)


def test_names_stay_text_in_the_page_and_the_spreadsheet(oddly_named):
    page = oddly_named.folder.report.read_text()
    assert not any(markup in page for markup in ("<script", "<b>job", "<img src=x"))
    with oddly_named.folder.scores.open(encoding="utf-8-sig", newline="") as stream:
        assert [row["class"] for row in csv.DictReader(stream)] == [
            name.replace("=", "'=") for name in NAMES[:6]
        ]


def test_names_stay_text_in_the_terminal(scenes, tmp_path, capsys):
    out = dpl(capsys, "check", write_job(tmp_path, scene_job(scenes, classes=NAMES))).out
    assert all(name in out for name in NAMES)


def test_each_class_gets_its_own_metric_name():
    names = metric_names(["car (parked)", "car parked", "car [parked]", "..", "?", "a/b"])
    assert names["car parked"] == "car parked"
    assert len(set(names.values())) == 6


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


def opened(browser, path):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
    return page


@pytest.mark.slow
def test_the_report_in_a_browser(browser, oddly_named):
    page, result = opened(browser, oddly_named.folder.report), oddly_named.result
    assert page.locator("body > p").first.inner_text() == result["verdict"]
    assert "leaves out training noise" in page.inner_text("body")
    assert "1 of the 6 test images were also trained on" in page.inner_text("#overlap")
    assert "covers 6 of the 7 classes" in page.inner_text("#covered")
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#classes tbody tr").all()]
    assert [row[:5] for row in rows] == [
        [name, *(f"{scores['iou'][name]:.1f}" for scores in result["scores"].values())] for name in NAMES[:6]
    ]
    assert page.locator("#rounds tbody tr").count() == 2
    assert page.locator("#confusions tbody tr").count() > 0
    assert page.locator("#to-label li").all_inner_texts() == result["to_label"][:5]
    assert page.locator("img").count() == 6


@pytest.mark.slow
def test_without_test_labels_the_report_claims_no_accuracy(browser, finished, scenes, tmp_path):
    shutil.copytree(finished.store.root, tmp_path / "store")
    page = opened(browser, finish(scene_job(scenes, test=None), tmp_path).folder.report)
    assert "unknown" in page.inner_text("#verdict")
    assert "mIoU" not in page.inner_text("body")
    assert page.locator("#shares tbody tr").count() == 6
    assert page.locator("img").count() == 4


@pytest.mark.slow
def test_a_single_path_report_speaks_of_no_second_path(browser, automatic):
    page = opened(browser, automatic.folder.report)
    assert page.inner_text("#verdict") == automatic.result["verdict"]
    assert not [
        word for word in ("source path", "Translations", "Both paths") if word in page.inner_text("body")
    ]
    assert page.locator("#rounds tbody tr").count() == len(automatic.result["rounds"])


def test_the_verdict_says_when_the_scores_are_of_training_images(finished, scenes, tmp_path):
    copy_of_store(finished, tmp_path)
    result = finish(scene_job(scenes, test=labelled(scenes / "source"), rounds=0), tmp_path).result
    assert result["verdict"].startswith("The test images are all source images")
    assert "all source images" not in finished.result["verdict"]


def test_the_source_only_folder_is_the_control_or_else_the_warm_up(finished, scenes, tmp_path, capsys):
    test = ["--images", scenes / "test/images", "--labels", scenes / "test/labels"]
    shipped = dpl(capsys, "evaluate", finished.folder.source_only, *test, "--json").json
    assert shipped["iou"] == pytest.approx(finished.result["scores"]["source_only_long"]["iou"], abs=0.05)
    store = copy_of_store(finished, tmp_path)
    unscored = finish(scene_job(scenes, test=None), tmp_path)
    for run, name in ((finished, "control"), (unscored, "source")):
        assert weight_digests(run.folder.source_only) == weight_digests(store.folder(run.stage(name).key))


def test_to_label_names_the_target_images_that_could_join_labelled_target(finished, scenes, tmp_path):
    assert sorted(finished.result["to_label"]) == [f"{index:04}.png" for index in range(7)]
    for name in ("0000", "0001", "0002", "0003", "<b>"):
        image = load(scenes / "test/images" / f"{name}.png".replace("<b>", "0004"))
        save(tmp_path / "target/day 1" / f"{name}.png", image)
    blocks = {}
    for role, name in {"test": "0000", "validation": "0001", "labelled_target": "0002"}.items():
        for kind in ("images", "labels"):
            save(tmp_path / role / kind / "a.png", load(scenes / "test" / kind / f"{name}.png"))
        blocks[role] = labelled(tmp_path / role)
    target = {"images": str(tmp_path / "target")}
    run = finish(scene_job(scenes, recipe="self_training", rounds=0, target=target, **blocks), tmp_path)
    assert sorted(run.result["to_label"]) == ["day 1/0003.png", "day 1/<b>.png"]
    assert "<li><bdi>day 1/&lt;b&gt;.png" in run.folder.report.read_text()


def test_the_report_says_where_it_came_from_and_charts_its_scores(finished, scenes):
    page, result = finished.folder.report.read_text(), finished.result
    assert f"by <bdi>{psutil.Process().username()}</bdi>" in page
    assert (str(scenes / "test/labels") in page, finished.plan.data.target.digest[:12] in page) == (
        True,
        True,
    )
    gains, rounds = gain_chart(result), rounds_chart(result)
    rival = result["scores"][gains["rival"]]
    assert rival["miou"] == max(result["scores"][name]["miou"] for name in result["gains"])
    for bar in gains["bars"]:
        assert bar["gain"] == result["scores"]["adapted"]["iou"][bar["name"]] - rival["iou"][bar["name"]]
        assert bar["left"] + (bar["width"] if bar["gain"] < 0 else 0) == pytest.approx(gains["zero"])
    values, heights = zip(*reversed(rounds["ticks"].items()), strict=True)
    drawn = np.interp([y for _, y in rounds["lines"]["target_path"]], heights, values)
    assert drawn == pytest.approx([entry["target_path"]["miou"] for entry in result["rounds"]], abs=0.05)
