"""Render what is committed, at the moment of asking: there is no copy that could lag behind an allocation."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.checks import visible
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.sorting import natural_order
from fabricmgr.store.database import Database
from fabricmgr.store.operations import tenants
from fabricmgr.store.site import topology
from fabricmgr.topology.formats import find_format, left_out
from fabricmgr.topology.view import BadOption, Host, Options, Topology, Unrenderable, enclosing_tiers


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    media_type: str
    file_name: str
    warnings: Sequence[str] = ()

    @property
    def etag(self) -> str:
        return f'"{hashlib.sha256(self.text.encode()).hexdigest()[:32]}"'


async def render(
    database: Database, caller: Caller, tenant_name: str | None, format_name: str, options: Options | None = None
) -> Document:
    """One tenant's topology or, given none, the whole site's."""
    try:
        chosen = find_format(format_name)
        async with database.statements() as db:
            if tenant_name is None:
                name, tenant_id, rows = "site", None, await topology.site_hosts(db)
            else:
                tenant = visible(caller, tenant_name, await tenants.find(db, tenant_name))
                name, tenant_id, rows = tenant.name, tenant.id, await topology.tenant_hosts(db, tenant.id)
            places = await topology.places(db) if chosen.has_levels else []
            failed = await topology.failed_hosts(db, tenant_id) if chosen.has_failures else {}

        def write() -> Document:
            view, asked = _view(name, rows, enclosing_tiers(places), failed), options or Options()
            try:
                text = chosen.render(view, asked)
            except Unrenderable as error:
                raise Rejected(
                    "no_topology", ForAnyone(f"{error} {left_out(view)}" if view.nameless else str(error))
                ) from None
            return Document(text, chosen.media_type, chosen.file_name, chosen.warnings(view, asked))

        return await asyncio.to_thread(write)
    except BadOption as error:
        raise Rejected("invalid_request", ForAnyone(str(error))) from None


def _view(name: str, rows: Sequence[topology.HostRecord], tiers: Sequence[int], failed: Mapping[str, str]) -> Topology:
    hosts = [Host(r.name, r.rack, r.partition, r.domain_uuid, tuple(r.switches)) for r in rows if not r.nameless]
    return Topology(name, hosts, tiers, sorted((r.name for r in rows if r.nameless), key=natural_order), failed)
