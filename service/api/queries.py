"""Refusing the query parameters that a route would otherwise ignore."""

from fastapi import Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Query

from dpl_core.errors import InputError


async def require_known_query(request: Request) -> None:
    if not (given := request.query_params):
        return
    declared = get_flat_params(request.scope["route"].dependant)
    known = [field.alias for field in declared if isinstance(field.field_info, Query)]
    problems = []
    for name in given:
        if name not in known:
            problems.append(f"{name}: unknown query parameter; this route takes {', '.join(known) or 'none'}")
        elif len(given.getlist(name)) > 1:
            problems.append(f"{name}: given more than once; this route takes one each of {', '.join(known)}")
    if problems:
        raise InputError(*problems)
