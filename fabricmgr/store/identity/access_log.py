"""The access log's rows."""

from collections.abc import Sequence
from dataclasses import asdict

from fabricmgr.models.access_log import AccessEntry, AccessFilters
from fabricmgr.models.base import Page
from fabricmgr.store.database import Queries, as_json, matching
from fabricmgr.store.paging import Paging

_FIELDS = [name for name in AccessEntry.model_fields if name != "id"]
_COLUMNS = ", ".join(_FIELDS)


async def write(db: Queries, entries: Sequence[AccessEntry]) -> None:
    """Store entries. One that is there already is replaced if it now counts more requests, so a retry is harmless."""
    await db.run(
        f"""INSERT INTO access_log ({_COLUMNS})
        SELECT {_COLUMNS} FROM jsonb_populate_recordset(CAST(NULL AS access_log), :entries)
        ON CONFLICT (request_id) DO UPDATE SET ({_COLUMNS}) = ({", ".join(f"excluded.{name}" for name in _FIELDS)})
        WHERE excluded.count > access_log.count""",
        entries=as_json(entries),
    )


async def page(db: Queries, paging: Paging, filters: AccessFilters) -> Page[AccessEntry]:
    """List entries, newest first."""
    values = asdict(filters) | {"cursor": paging.position}
    where = matching(
        {
            "actor": "lower(actor) = lower(:actor)",
            "address": "address = lower(:address)",
            "request_id": "request_id = :request_id",
            "refused": "(status >= 400) = :refused",
            "since": "last_at >= :since",
            "until": "at < :until",
            "cursor": "id < :cursor",
        },
        **values,
    )
    sql = f"SELECT * FROM access_log WHERE {where} ORDER BY id DESC LIMIT :fetch"
    return paging.page(await db.rows(sql, fetch=paging.fetch, **values), AccessEntry.model_validate, "id")


async def prune(db: Queries, retention_days: float) -> None:
    """Delete a bounded batch of the entries that are past their retention."""
    await db.run(
        """DELETE FROM access_log WHERE id = ANY(ARRAY(
            SELECT id FROM access_log WHERE last_at < now() - make_interval(secs => :seconds)
            ORDER BY last_at LIMIT 10000 FOR UPDATE SKIP LOCKED))""",
        seconds=retention_days * 86_400,
    )
