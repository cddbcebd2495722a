"""The ports that may not be sold because of their PKey tables. `operations.availability` reads them."""

from collections.abc import Collection, Mapping

from fabricmgr.domain.devices import Member
from fabricmgr.domain.inventory import TableFault
from fabricmgr.store import locks
from fabricmgr.store.database import Queries, Tx


async def on_subnet(db: Queries, subnet_id: int) -> dict[Member, TableFault]:
    sql = "SELECT guid, table_fault FROM ports WHERE subnet_id = :subnet AND table_fault IS NOT NULL"
    return {row["guid"]: row["table_fault"] for row in await db.rows(sql, subnet=subnet_id)}


async def change(tx: Tx, faults: Mapping[Member, TableFault | None]) -> None:
    """Set these ports' faults, or clear them with None."""
    await locks.take(tx, locks.Lock.PORTS)
    await tx.run(
        """UPDATE ports p SET table_fault = m.fault
        FROM unnest(CAST(:guids AS text[]), CAST(:faults AS text[])) m(guid, fault) WHERE p.guid = m.guid""",
        guids=list(faults),
        faults=list(faults.values()),
    )


async def follow_site(tx: Tx, own_witnesses: Collection[str]) -> None:
    """Withhold the ports that these subnets have never listed, and clear each fault that no witness could clear."""
    await tx.run(
        """UPDATE ports p SET table_fault = m.fault FROM (
            SELECT guid, CASE WHEN d.name = ANY(:own) THEN coalesce(table_fault, 'port_unread')
                WHEN d.witness IS NOT NULL THEN nullif(table_fault, 'port_unread') END AS fault
            FROM ports LEFT JOIN devices d ON d.id = subnet_id WHERE table_fault IS NOT NULL OR up IS NULL) m
        WHERE p.guid = m.guid AND p.table_fault IS DISTINCT FROM m.fault""",
        own=list(own_witnesses),
    )
