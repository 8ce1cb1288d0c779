import json
import time

import jsonschema
import pytest

from dpl_core.errors import InputError
from dpl_core.spec.documents import parse_document, read_job, resolve_job
from dpl_core.spec.job import Job
from dpl_core.spec.presets import PRESETS
from tests.helpers import REPOSITORY

JOB = """\
name: café
preset: smoke
classes: [road, car]
source:
  images: day/images
  labels: day/labels
  mapping: {7: road, "0, 0, 142": car}
  unmapped: ignore
target: {images: night}
"""


def read(tmp_path, text=JOB, *overrides, encoding="utf-8"):
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    return read_job(tmp_path / "job.yaml", overrides)


def test_paths_are_relative_to_the_file_and_overrides_to_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    job = read(tmp_path, JOB, "target.images=dusk")
    assert job.source.images == tmp_path / "day/images"
    assert job.target.images == tmp_path / "elsewhere/dusk"
    assert job.source.mapping == {"7": "road", "0,0,142": "car"}


def test_overrides_beat_the_file_which_beats_the_preset(tmp_path):
    job = read(
        tmp_path, JOB + "steps: {source: 7, round: 8}\n", "steps.round=9", "training.learning_rate=1e-5"
    )
    assert (job.steps.source, job.steps.round, job.steps.dpit, job.training.learning_rate) == (7, 9, 4, 1e-5)
    assert read(tmp_path, JOB, "preset=compact").steps.source == 500


@pytest.mark.parametrize("preset", ["auto", "smoke"])
def test_a_resolved_job_survives_the_trip_to_the_service(tmp_path, preset):
    job = read(tmp_path, JOB, "size=null", "training.batch=8", f"preset={preset}")
    received = resolve_job(parse_document(json.dumps(job.document()).encode(), is_json=True))
    assert Job.model_validate(received.document()).model_dump() == job.model_dump()
    if preset == "auto":
        assert received.given_settings() == {"size": None, "training": {"batch": 8}}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (JOB, "utf-8-sig"),
        (JOB, "utf-16"),
        (JOB.replace("\n", "\r\n"), "utf-8"),
        ("# Night driving\n---\n" + JOB.replace("\n", "  \n\n"), "utf-8"),
        (JOB.replace("classes", "Classes").replace("smoke", "Smoke").replace("ignore", "IGNORE"), "utf-8"),
        (JOB.replace("{7:", "{007:"), "utf-8"),
    ],
)
def test_a_retyped_job_is_the_same_job(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == read(tmp_path)


def test_words_that_yaml_would_convert_stay_names(tmp_path):
    text = JOB.replace("[road, car]", "[road, car, no, on, 010, 1.10]").replace("{7: road", "{010: no")
    job = read(tmp_path, text)
    assert job.classes[2:] == ("no", "on", "010", "1.10")
    assert job.source.mapping["10"] == "no"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("round=3", "unknown key 'round': did you mean 'rounds'?"),
        ("source.lables=x", "source: unknown key 'lables': did you mean 'labels'?"),
        ("preset=tiny", "preset: there is no 'tiny'"),
        ("rounds=-1", "rounds: Input should be greater than or equal to 0"),
        ("training.learning_rate=nan", "training.learning_rate: Input should be a finite number"),
        ("classes=[road]", "classes: "),
        ("classes=[road, car, Road]", "'road' is listed twice"),
        ("classes=[road, bus]", "source.mapping: 'car' is not a class"),
        ("score_classes=[bus]", "score_classes: 'bus' is not a class"),
        ("source.mapping.road=7", "source.mapping: '7' is not a class"),
        ("source.mapping={'1,2': road}", "'1,2' is not a mask value"),
        ("source.bands=[0, 1]", "source.bands: give three bands"),
        ("target.images=s3://key:secret@host/bucket", "write s3://bucket/prefix"),
        ("source.labels=null", "source: give 'labels'"),
        ("source.layout=voc", "needs 'root'"),
        ("target.labels=masks", "the target is unlabelled"),
        ("resources.workers=3", "training.batch: 3 workers cannot share 2 images"),
        ("segmenter.backbone=hf-hub:someone/model", "segmenter.backbone"),
        ("budget_minutes=5", "only the preset 'auto' plans by time"),
        ("rounds", "write it as key=value"),
    ],
)
def test_errors_name_the_field(tmp_path, override, message):
    with pytest.raises(InputError) as caught:
        read(tmp_path, JOB, override)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "problems"),
    [
        (
            ["round=3", "seed=-1", "training.bach=2", "training.tuned=2"],
            [
                "seed: Input should be greater than or equal to 0",
                "training.tuned: Input should be less than or equal to 1",
                "training: unknown key 'bach': did you mean 'batch'?",
                "unknown key 'round': did you mean 'rounds'?",
            ],
        ),
        (
            ["round=3", "score_classes=[bus]"],
            [
                "score_classes: 'bus' is not a class; use one of road, car",
                "unknown key 'round': did you mean 'rounds'?",
            ],
        ),
    ],
)
def test_an_unknown_key_hides_no_other_error(tmp_path, overrides, problems):
    with pytest.raises(InputError) as caught:
        read(tmp_path, JOB, *overrides)
    assert sorted(caught.value.problems) == problems


def test_the_schema_has_no_default_that_a_client_could_send_over_a_presets_choice():
    schema = Job.model_json_schema()
    fields = [field for part in (schema, *schema["$defs"].values()) for field in part["properties"].values()]
    assert len(fields) > 100
    assert not [field for field in fields if "default" in field]


@pytest.mark.parametrize(
    ("classes", "scored", "mapping"), [("cityscapes", "synthia13", {"7": "road"}), ([0, 1], [1], {"255": 1})]
)
def test_the_schema_accepts_built_in_lists_and_numbers_as_names(classes, scored, mapping):
    source = {"images": "/images", "labels": "/labels", "mapping": mapping}
    document = {"classes": classes, "score_classes": scored, "source": source, "target": {"images": "/night"}}
    assert resolve_job(document).score_classes
    jsonschema.validate(document, Job.model_json_schema())


@pytest.mark.parametrize("preset", PRESETS)
def test_the_schema_accepts_every_presets_job(tmp_path, preset):
    jsonschema.validate(read(tmp_path, JOB, f"preset={preset}").document(), Job.model_json_schema())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "should be a set of keys"),
        (JOB + "name: again\n", "'name' appears twice"),
        (JOB.replace('"0, 0, 142": car', "7: car"), "'7' appears twice"),
        (JOB.replace('"0, 0, 142"', "0,1,142"), "quote colours"),
        (JOB + "seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        (JOB.replace("  images", "\timages"), "line 5"),
    ],
)
def test_ambiguous_or_broken_text_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 20}]\n" for n in range(1, 10))


@pytest.mark.parametrize(
    ("content", "is_json", "message"),
    [
        (b"#" * (2**20 + 1), False, "larger than"),
        (b"[" * 100_000, False, "nested more than"),
        (b"[" * 100_000, True, "nested more than"),
        (b"a: &a [*a]", False, "nested more than"),
        (LAUGHS.encode(), False, "more than 20,000 values"),
        (b"a: [" + b"1," * 500_000 + b"]", False, "more than 20,000 values"),
    ],
    ids=["size", "yaml-depth", "json-depth", "cycle", "aliases", "values"],
)
def test_documents_past_the_limits_are_refused_quickly(content, is_json, message):
    started = time.process_time()
    with pytest.raises(InputError, match=message):
        parse_document(content, is_json=is_json)
    assert time.process_time() - started < 10


def test_too_many_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="at most 255"):
        read(tmp_path, JOB, f"classes={json.dumps([f'c{index}' for index in range(256)])}")


@pytest.mark.parametrize(
    "path",
    [*REPOSITORY.glob("examples/*.yaml"), *REPOSITORY.glob("benchmarks/*.yaml")],
    ids=lambda path: path.name,
)
def test_the_shipped_jobs_are_valid(path):
    assert read_job(path).source
