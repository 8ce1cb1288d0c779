"""Finds the newest jobs that match a list's filters, without reading those that do not."""

import json
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, Select, text
from sqlalchemy.orm import Session

from service.jobs.tables import JobRow

TRIGRAM = 3  # A shorter text has no entry in the index of names.
CANDIDATES = 250
NEWEST_NAMED = text(
    "SELECT json_group_array(rowid) FROM (SELECT rowid FROM name_trigrams "
    "WHERE name_trigrams MATCH :phrase AND rowid < :before ORDER BY rowid DESC LIMIT :most)"
)
AMONG = text("jobs.number IN (SELECT value FROM json_each(:numbers))")


def newest(
    session: Session, query: Select[*tuple[Any, ...]], name: str | None, before: int | None, limit: int
) -> Sequence[Row[Any]]:
    """Runs a query of jobs for those below the number `before` whose name contains `name`, in any case."""
    connection = session.connection()
    query = query.where(~JobRow.deleted).order_by(JobRow.number.desc()).limit(limit)
    if before is not None:
        query = query.where(JobRow.number < before)
    if part := (name or "").casefold():
        query = query.where(JobRow.search_name.contains(part, autoescape=True))
    if len(part) >= TRIGRAM and connection.dialect.name == "sqlite":  # PostgreSQL finds its index by itself.
        phrase = '"' + part.replace('"', '""') + '"'
        wanted = {"phrase": phrase, "before": before or 2**62, "most": CANDIDATES}
        numbers = connection.execute(NEWEST_NAMED, wanted).scalar_one()
        rows = connection.execute(query.where(AMONG), {"numbers": numbers}).all()
        if len(rows) == limit or len(json.loads(numbers)) < CANDIDATES:
            return rows
        # The name is common, so the other filters' indexes are the shorter way.
    return connection.execute(query).all()
