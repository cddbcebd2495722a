"""The list of incidents."""

from datetime import UTC, datetime, timedelta

from fabricmgr.control.evidence import filters
from fabricmgr.domain.access import Caller
from fabricmgr.models.base import Page
from fabricmgr.models.incidents import Incident, IncidentFilters
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import history
from fabricmgr.store.paging import Paging


async def page(database: Database, caller: Caller, paging: Paging, wanted: IncidentFilters) -> Page[Incident]:
    """Newest first. A tenant gets its own side of those that concern it."""
    await filters.check(database, caller, tenant=wanted.tenant, device=wanted.device)
    async with database.statements() as db:
        return await history.incidents(db, paging, wanted, caller.tenant_id)


async def recent(database: Database, most: int) -> list[Incident]:
    """Those of the last week, ended or not. Breaches come first, so that a restart's gaps cannot hide one."""
    since, found = datetime.now(UTC) - timedelta(days=7), []
    async with database.statements() as db:
        for severity in ("breach", "unverified"):
            wanted = IncidentFilters(severity=severity, since=since)
            found += (await history.incidents(db, Paging(most), wanted, None)).items
    return found[:most]
