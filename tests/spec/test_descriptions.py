"""Each key is described once, on its field. The API shows that text, and the manual must have it too."""

import re
from typing import get_args

from dpl_core.spec.data import Data
from dpl_core.spec.job import Job
from dpl_core.spec.settings import Section
from dpl_core.spec.sweep import Sweep
from tests.helpers import REPOSITORY


def described(section, prefix=""):
    """Gives the description of each key that takes a value. Data blocks have a page of their own."""
    for name, field in section.model_fields.items():
        types = (field.annotation, *get_args(field.annotation))
        inner = next((each for each in types if isinstance(each, type) and issubclass(each, Section)), None)
        if not isinstance(field.default, Section):
            yield prefix + name, " ".join(field.description.split())
        if inner and not issubclass(inner, Data):
            yield from described(inner, f"{prefix}{name}.")


def test_the_manual_has_every_key_in_its_own_words():
    rows = re.findall(
        r"^\| `([\w.]+)` \| [^|]+ \| (.+) \|$", (REPOSITORY / "docs/jobs.md").read_text(), re.MULTILINE
    )
    assert {key: re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", text) for key, text in rows} == dict(described(Job))


def test_every_field_of_the_schemas_has_a_description():
    for schema in (Job.model_json_schema(), Sweep.model_json_schema()):
        for section in (schema, *schema["$defs"].values()):
            assert [
                name for name, field in section.get("properties", {}).items() if "description" not in field
            ] == []
