import json

from pydantic import TypeAdapter

from service.jobs import transitions
from service.jobs.tables import State


def mark_succeeded(context, job_id):
    transitions.move(
        context.database, transitions.find(context.database, job_id), State.SUCCEEDED, "finished"
    )


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def require_type(shape, result):
    """Fails for a missing key, an unknown key or a value of another type."""
    TypeAdapter(shape).validate_json(json.dumps(result), strict=True, extra="forbid")
