"""Each subnet's cables and switch groups. They are kept as text, to be read off the event loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.locks import Lock


@dataclass(frozen=True, slots=True)
class Cables:
    links: str  # a line of JSON for each cable that is up
    links_down: str = ""  # the same for each that was up lately, with the time when it went down
    groups: str = "[]"


@dataclass(frozen=True, slots=True)
class Stored:
    cables: Cables
    source: str
    changed_at: datetime
    read_at: datetime  # by the database's clock


async def read(db: Queries, subnet_id: int) -> Stored | None:
    row = await db.row("SELECT *, now() FROM cabling WHERE subnet_id = :subnet", subnet=subnet_id)
    if row is None:
        return None
    return Stored(Cables(row["links"], row["links_down"], row["groups"]), row["source"], row["changed_at"], row["now"])


async def digest(db: Queries, subnet_id: int) -> str | None:
    """The digest of UFM's last reading that was stored."""
    found: str | None = await db.value("SELECT digest FROM cabling WHERE subnet_id = :subnet", subnet=subnet_id)
    return found


async def write(tx: Tx, subnet_id: int, source: str, cables: Cables, digest: str | None) -> bool:
    """Store a reading, or return False if the subnet has left the site. With no digest, the last one is kept."""
    await tx.run(f"SELECT pg_advisory_xact_lock_shared({Lock.SITE}, 0)")
    changed = await tx.run(
        """INSERT INTO cabling (subnet_id, source, links, links_down, groups, digest)
        SELECT id, :source, :links, :links_down, :groups, coalesce(:digest, '') FROM devices WHERE id = :subnet
        ON CONFLICT (subnet_id) DO UPDATE SET source = :source, links = :links, links_down = :links_down,
            groups = :groups, digest = coalesce(:digest, cabling.digest), changed_at = now()""",
        subnet=subnet_id,
        source=source,
        links=cables.links,
        links_down=cables.links_down,
        groups=cables.groups,
        digest=digest,
    )
    return bool(changed)


async def port_guids(db: Queries) -> frozenset[str]:
    return frozenset(await db.values("SELECT guid FROM ports"))


async def set_port_cables(tx: Tx, cables: Sequence[tuple[str, str, str, str]]) -> None:
    """Store each port's GUID with its switch's GUID, name and port. A port that is not given keeps what it had."""
    guids, switch_guids, switches, switch_ports = map(list, zip(*cables, strict=True)) if cables else ([], [], [], [])
    await tx.run(
        """INSERT INTO port_cables (guid, switch_guid, switch, switch_port)
        SELECT * FROM (SELECT * FROM unnest(CAST(:guids AS text[]), CAST(:switch_guids AS text[]),
                CAST(:switches AS text[]), CAST(:switch_ports AS text[]))
            EXCEPT SELECT guid, switch_guid, switch, switch_port FROM port_cables) changed ORDER BY 1
        ON CONFLICT (guid) DO UPDATE
        SET switch_guid = excluded.switch_guid, switch = excluded.switch, switch_port = excluded.switch_port""",
        guids=guids,
        switch_guids=switch_guids,
        switches=switches,
        switch_ports=switch_ports,
    )
