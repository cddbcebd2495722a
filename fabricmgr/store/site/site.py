"""The site document, and the rows that it stands for."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fabricmgr.models.site import Node, Rack, Site, Subnet
from fabricmgr.store.database import Queries, Tx, as_json
from fabricmgr.store.events import incidents
from fabricmgr.store.locks import Lock
from fabricmgr.store.recovery.doubt import RECOVERY

_ETAG = """format('"%s"', revision)"""


async def lock(tx: Tx) -> None:
    """Take the site lock alone: wait for every change that relies on the site, and hold up new ones."""
    # A large document takes a while to compare, with the transaction open.
    await tx.run("SET LOCAL idle_in_transaction_session_timeout = '2min'")
    await tx.run(f"SELECT pg_advisory_xact_lock({Lock.SITE}, 0)")


async def keep(tx: Tx) -> None:
    """Keep the site as it is until the transaction ends."""
    await tx.run(f"SELECT pg_advisory_xact_lock_shared({Lock.SITE}, 0)")


async def lock_devices(tx: Tx, names: Collection[str]) -> None:
    """Wait for these devices' reconcilers to finish storing. They lock the device before its nodes, so we must too."""
    await tx.run("SELECT FROM devices WHERE lower(name) = ANY(:names) ORDER BY id FOR NO KEY UPDATE", names=list(names))


async def document(db: Queries) -> tuple[str, str]:
    """The document as JSON text, and its ETag."""
    row = (await db.rows(f"SELECT CAST(document AS text) AS document, {_ETAG} AS etag FROM site"))[0]
    return row["document"], row["etag"]


async def etag(db: Queries) -> str:
    return str(await db.value(f"SELECT {_ETAG} FROM site"))


async def set_document(db: Queries, site: Site) -> None:
    await db.run(
        """UPDATE site SET revision = revision + 1, document = :document,
            park_idle_trays = :park_idle_trays, pkey_policy = :pkey_policy,
            share_nodes = :share_nodes, require_wipe = :require_wipe, repairs_per_hour = :repairs_per_hour,
            tenant_reports_per_day = :tenant_reports_per_day""",
        document=site.model_dump_json(exclude_none=True),
        pkey_policy=site.pkey_policy,
        share_nodes=site.share_nodes,
        park_idle_trays=site.park_idle_trays,
        require_wipe=site.require_wipe,
        repairs_per_hour=site.repairs_per_hour,
        tenant_reports_per_day=site.tenant_reports_per_day,
    )
    await db.run(
        """WITH changed AS (
            UPDATE devices d SET spare_trays = r.trays
            FROM unnest(CAST(:racks AS text[]), CAST(:trays AS int[])) r(name, trays)
            WHERE lower(d.name) = lower(r.name) AND d.spare_trays <> r.trays RETURNING d.id)
        INSERT INTO stale_space SELECT id FROM changed""",
        racks=[rack.name for rack in site.racks],
        trays=[site.spares_of(rack) for rack in site.racks],
    )


class NodeInUse(NamedTuple):
    node: str
    rack: str
    tenant: str
    active: bool  # The tenant has it, or is taking it right now, and does not merely hold it.


async def nodes_in_use(db: Queries, names: Collection[str]) -> list[NodeInUse]:
    """In a recovery a wait for a wipe does not count: every free node waits, and lost changes must be made again."""
    return await db.all(
        NodeInUse,
        f"""SELECT n.name AS node, lower(r.name) AS rack, min(t.name) AS tenant,
            bool_or(a.committed OR EXISTS (SELECT FROM operations o
                WHERE o.tenant_id = t.id AND o.state = 'running' AND lower(n.name) = ANY(o.nodes))) AS active
        FROM nodes n JOIN devices r ON r.id = n.rack_id JOIN gpus g ON g.node_id = n.id
        JOIN allocations a ON a.gpu_id = g.id JOIN tenants t ON t.id = a.tenant_id
        WHERE lower(n.name) = ANY(:names) AND NOT (a.awaiting_wipe AND a.held_by = '{{}}' AND {RECOVERY} IS NOT NULL)
        GROUP BY n.name, r.name ORDER BY n.name""",
        names=list(names),
    )


class OurPartition(NamedTuple):
    id: int
    device: str
    number: int
    tenant_id: int
    tenant: str
    active: bool  # False for one that only waits to settle.
    service: str


async def partitions_on(db: Queries, names: Collection[str]) -> list[OurPartition]:
    return await db.all(
        OurPartition,
        """SELECT p.id, lower(d.name) AS device, p.number, p.tenant_id, t.name AS tenant, p.service,
            p.members <> '{}' OR EXISTS (SELECT FROM operations WHERE claim_id = p.claim_id) AS active
        FROM devices d JOIN partitions p ON p.device_id = d.id JOIN tenants t ON t.id = p.tenant_id
        WHERE lower(d.name) = ANY(:names) AND p.retired_at IS NULL ORDER BY t.name""",
        names=list(names),
    )


async def put_devices(db: Queries, devices: Sequence[Rack | Subnet]) -> Mapping[str, int]:
    """Store devices.

    Returns their ids by lower-case name. Each gets a new revision, which has its reconciler read it afresh.
    """

    def columns(device: Rack | Subnet) -> dict[str, object]:
        common = device.model_dump(include={"name", "mode", "credentials", "server_name", "multicast_limit"})
        if isinstance(device, Rack):
            by_uid = device.members_by == "uid"
            nothing_shared: dict[str, object] = {"shared_pkeys": [], "services": []}
            return common | nothing_shared | {"kind": "rack", "address": device.controller, "by_uid": by_uid}
        low, high = (int(pkey, 16) for pkey in device.pkey_range)
        services = [
            {"name": each.name, "number": int(each.pkey, 16), "joined_by_hand": each.pkey in device.shared_pkeys}
            for each in device.services
        ]
        return common | {
            "kind": "subnet",
            "address": device.url,
            "pkey_low": low,
            "pkey_high": high,
            "shared_pkeys": device.pkeys_in_common(),
            "services": services,
            "sharp": device.sharp,
            "by_uid": False,
            "qos": device.qos,
            "witness": device.witness,
        }

    rows = await db.rows(
        """INSERT INTO devices AS d (kind, name, address, credentials, server_name, mode, multicast_limit,
            pkey_low, pkey_high, shared_pkeys, by_uid, qos, witness, services, sharp, state)
        SELECT kind, name, address, credentials, server_name, mode, multicast_limit, pkey_low, pkey_high, shared_pkeys,
            by_uid, qos, witness, services, sharp, CASE WHEN address IS NULL THEN 'ready' ELSE 'connecting' END
        FROM jsonb_populate_recordset(CAST(NULL AS devices), :devices)
        ON CONFLICT (lower(name)) DO UPDATE SET revision = d.revision + 1,
            (name, address, credentials, server_name, mode, multicast_limit, pkey_low, pkey_high, shared_pkeys) =
                (excluded.name, excluded.address, excluded.credentials, excluded.server_name, excluded.mode,
                excluded.multicast_limit, excluded.pkey_low, excluded.pkey_high, excluded.shared_pkeys),
            by_uid = excluded.by_uid, qos = excluded.qos, witness = excluded.witness,
            services = excluded.services, sharp = excluded.sharp,
            state = CASE WHEN (d.address, d.credentials, d.server_name, d.mode) IS NOT DISTINCT FROM
                (excluded.address, excluded.credentials, excluded.server_name, excluded.mode)
                THEN d.state ELSE excluded.state END
        RETURNING id, lower(name) AS name""",
        devices=as_json([columns(device) for device in devices]),
    )
    return {row["name"]: row["id"] for row in rows}


async def delete_devices(db: Queries, names: Collection[str]) -> None:
    gone = await db.values("DELETE FROM devices WHERE lower(name) = ANY(:names) RETURNING id", names=list(names))
    await incidents.end_on_removed(db, gone)
    await db.run(
        """UPDATE ports SET listed_by = ARRAY(SELECT unnest(listed_by) EXCEPT SELECT unnest(CAST(:gone AS int[]))),
            up = CASE WHEN subnet_id IS NOT NULL THEN up END, external = external AND subnet_id IS NOT NULL
        WHERE listed_by && :gone""",
        gone=list(gone),
    )


async def delete_nodes(db: Queries, names: Collection[str]) -> None:
    await db.run("DELETE FROM nodes WHERE lower(name) = ANY(:names)", names=list(names))


async def put_nodes(tx: Tx, nodes: Sequence[tuple[int, Node]]) -> None:
    """Nodes, each with its rack's id. GPUs and ports that stay where they are keep their state."""
    placed = as_json([{"rack_id": rack_id, **node.model_dump()} for rack_id, node in nodes])
    source = "jsonb_to_recordset(:nodes) s(rack_id int, name text, chassis int, tray int, hcas jsonb)"
    known = f"{source} JOIN nodes n ON lower(n.name) = lower(s.name)"
    wanted = f"""(SELECT guid, g.id AS gpu_id, position FROM {known} JOIN gpus g ON g.node_id = n.id,
        jsonb_array_elements_text(s.hcas -> g.index) WITH ORDINALITY port(guid, position))"""
    for statement in (
        f"""DELETE FROM gpus g USING {known} WHERE g.node_id = n.id AND (
            (n.rack_id, n.chassis, n.tray) IS DISTINCT FROM (s.rack_id, s.chassis, s.tray)
            OR (g.location IS NULL AND g.index >= jsonb_array_length(s.hcas)))""",
        f"""INSERT INTO nodes (rack_id, name, chassis, tray, health)
            SELECT rack_id, name, chassis, tray, CASE WHEN tray IS NULL THEN 'healthy' ELSE 'unknown' END FROM {source}
            ON CONFLICT (lower(name)) DO UPDATE SET (rack_id, name, chassis, tray, health) =
                (excluded.rack_id, excluded.name, excluded.chassis, excluded.tray, excluded.health)""",
        "ANALYZE nodes",
        f"""INSERT INTO gpus (node_id, rack_id, index, health)
            SELECT n.id, n.rack_id, index, n.health FROM {known},
                generate_series(0, jsonb_array_length(s.hcas) - 1) index
            ORDER BY n.id, index ON CONFLICT DO NOTHING""",
        "ANALYZE gpus",
        f"""DELETE FROM ports p USING {known} JOIN gpus g ON g.node_id = n.id
            WHERE p.gpu_id = g.id AND NOT coalesce(s.hcas -> g.index @> to_jsonb(p.guid), false)""",
        f"""INSERT INTO ports (guid, gpu_id, position) SELECT * FROM {wanted} w
            ON CONFLICT (guid) DO UPDATE SET position = excluded.position""",
        "ANALYZE ports",
    ):
        await tx.run(statement, nodes=placed)


async def assign_subnets(db: Queries) -> None:
    """Put ports on their subnets.

    With one subnet every port is on it. With several, a free port that no UFM has listed is on none yet.
    """
    await db.run(
        """UPDATE ports p SET subnet_id = sole.id
        FROM (SELECT CASE WHEN count(*) = 1 THEN min(id) END AS id FROM devices WHERE kind = 'subnet') sole
        WHERE p.up IS NULL AND p.subnet_id IS DISTINCT FROM sole.id
            AND (p.subnet_id IS NULL OR NOT EXISTS (SELECT FROM allocations WHERE gpu_id = p.gpu_id))"""
    )
