"""The kinds of job."""

from typing import Literal

Kind = Literal["job", "sweep", "plan"]
# What an id starts with, before its hexadecimal digits, so that a client can tell its route from it alone.
MARKS: dict[Kind, str] = {"sweep": "s", "plan": "p", "job": ""}


def kind_of(job_id: str) -> Kind:
    return next(kind for kind, mark in MARKS.items() if job_id.startswith(mark))
