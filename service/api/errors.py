"""Turns every error into an RFC 9457 problem document."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from dpl_core.errors import FULL_DISK, InputError, InterruptionError, explained, shortage
from service.jobs.database import OUTAGES
from service.jobs.transitions import ConflictError, FullQueueError
from service.people import TakenNameError, UnknownNameError

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    problems: list[str]


PROBLEM_RESPONSE = {
    "description": "What is wrong, and the remedy",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


def problem(status: int, problems: Sequence[str], headers: Mapping[str, str] | None = None) -> Response:
    texts = [text.encode(errors="backslashreplace").decode() for text in problems]
    document = Problem(
        title=HTTPStatus(status).phrase, status=status, detail="\n".join(texts), problems=texts
    )
    return Response(document.model_dump_json(), status, headers, MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    def refused(_: Request, error: HTTPException) -> Response:
        return problem(error.status_code, [error.detail], error.headers)

    @app.exception_handler(InputError)
    def bad_job(_: Request, error: InputError) -> Response:
        return problem(422, error.problems)

    @app.exception_handler(RequestValidationError)
    def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return problem(422, [f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors()])

    @app.exception_handler(UnknownNameError)
    def unknown_name(_: Request, error: UnknownNameError) -> Response:
        return problem(404, error.problems)

    @app.exception_handler(TakenNameError)
    @app.exception_handler(ConflictError)
    def conflict(_: Request, error: Exception) -> Response:
        return problem(409, [str(error)])

    @app.exception_handler(FullQueueError)
    def full_queue(_: Request, error: FullQueueError) -> Response:
        return problem(429, [str(error)], {"Retry-After": "60"})

    @app.exception_handler(OSError)
    @app.exception_handler(InterruptionError)
    def no_storage(_: Request, error: Exception) -> Response:
        if not isinstance(shown := explained(error), InterruptionError):
            raise error  # Trying again would not help, so it is logged and answered as a bug.
        return problem(503, [str(shown)], {"Retry-After": "5"})

    def no_database(_: Request, error: Exception) -> Response:
        if "disk is full" in str(error) or shortage(error) == FULL_DISK:
            return problem(503, ["the database's disk is full; free some room, for example with `dpl gc`"])
        cause = "the database does not answer; running jobs go on, so try again shortly"
        return problem(503, [cause], {"Retry-After": "5"})

    for outage in OUTAGES:
        app.add_exception_handler(outage, no_database)

    @app.exception_handler(Exception)
    def bug(_: Request, __: Exception) -> Response:
        return problem(500, ["the service failed to answer; its log has the cause"])
