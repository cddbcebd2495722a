"""A misspelt filter must not pass for one that nothing matches."""

from fabricmgr.domain import eventtypes
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.store.database import Database
from fabricmgr.store.evidence import names


async def check(
    database: Database,
    caller: Caller,
    *,
    tenant: str | None = None,
    device: str | None = None,
    node: str | None = None,
    event_type: str | None = None,
) -> None:
    """Refuse a filter that names nothing. What has left the site passes, since it has a history."""
    if event_type is not None and (why := eventtypes.why_unknown(event_type)):
        raise Rejected("invalid_request", ForAnyone(f"type: {why}"))
    # A tenant's token must not learn which names exist.
    if caller.tenant or (tenant, device, node) == (None, None, None):
        return
    async with database.statements() as db:
        if tenant is not None and not await names.has_tenant(db, tenant):
            raise Rejected("not_found", f"There is no tenant called {tenant[:80]!r}.")
        if device is not None and not await names.has_device(db, device):
            raise Rejected("not_found", f"The site has no rack or subnet called {device[:80]!r}.")
        if node is not None and not await names.has_node(db, node):
            raise Rejected("unknown_node", f"The site has no node called {node[:80]!r}.")
