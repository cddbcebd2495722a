"""What is free to be placed. Counting 100,000 GPUs is slow, so only racks that changed are counted again."""

from collections.abc import Collection, Mapping, Sequence

from pydantic import TypeAdapter

from fabricmgr.domain.inventory import UNHEALTHY_CONTROLLER
from fabricmgr.domain.placement import RackSpace, Tray
from fabricmgr.store.database import Queries, Tx
from fabricmgr.store.operations.availability import BOOKED, GPU_OBSTACLE, NAMELESS, RACK_OBSTACLE, SPARE

# `OFFSET 0` holds the planner to index look-ups, even on a site so new that it has no statistics.
# The trays of :racks, each with the GPUs that a count may choose for :tenant. That is less than can be given by name:
# it leaves out trays that are nameless, booked or that another tenant is on, and ports that are down wherever a UFM
# knows the rack.
_EACH_TRAY = f"""
    SELECT n.id, n.rack_id, n.name, n.chassis, n.tray, n.switches, t.gpus, t.own, {SPARE} AS spare,
        CASE WHEN NOT {NAMELESS} THEN t.sound_gpus ELSE 0 END AS sound_gpus,
        (SELECT CAST(array_agg(DISTINCT p.subnet_id) AS text) FROM gpus g
            CROSS JOIN LATERAL (SELECT subnet_id, up FROM ports WHERE gpu_id = g.id OFFSET 0) p
            WHERE g.node_id = n.id AND p.up IS NOT NULL) AS subnets,
        CASE WHEN t.usable IS NULL OR t.shared OR {NAMELESS} OR {BOOKED} THEN '{{}}' ELSE t.usable END AS usable
    FROM unnest(CAST(:racks AS int[])) rack
    CROSS JOIN LATERAL (
        SELECT NOT EXISTS (SELECT FROM gpus g CROSS JOIN LATERAL (SELECT up FROM ports WHERE gpu_id = g.id OFFSET 0) p
            WHERE g.rack_id = rack AND p.up IS NOT NULL) AS unlisted OFFSET 0
    ) f
    CROSS JOIN LATERAL (SELECT * FROM nodes WHERE rack_id = rack OFFSET 0) n
    CROSS JOIN LATERAL (
        SELECT count(*) AS gpus,
            coalesce(bool_or(holder = :tenant), false) AS own,
            coalesce(bool_or(holder <> :tenant), false) AS shared,
            count(*) FILTER (WHERE sound AND coalesce(linked, f.unlisted)) AS sound_gpus,
            array_agg(index) FILTER (WHERE holder IS NULL AND sound AND coalesce(linked, f.unlisted)) AS usable
        FROM (
            SELECT index, {GPU_OBSTACLE} IS NULL AS sound,
                (SELECT tenant_id FROM allocations WHERE gpu_id = g.id) AS holder,
                (
                    SELECT bool_and(coalesce(up, f.unlisted) AND cardinality(listed_by) < 2)
                    FROM ports WHERE gpu_id = g.id
                ) AS linked
            FROM gpus g WHERE node_id = n.id OFFSET 0
        ) g
    ) t
"""

# A rack whose trays are on different subnets offers those of one: the tenant's own, or else the one with most room.
# A hot spare is `usable` by no sale, and is there only `for_repair`.
TRAYS = f"""
    SELECT id, rack_id, name, chassis, tray, switches, fabric, gpus, own, spare,
        CASE WHEN subnets IS NOT DISTINCT FROM fabric THEN sound_gpus ELSE 0 END AS sound_gpus,
        CASE WHEN subnets IS NOT DISTINCT FROM fabric AND NOT spare THEN usable ELSE '{{}}' END AS usable,
        CASE WHEN subnets IS NOT DISTINCT FROM fabric THEN usable ELSE '{{}}' END AS for_repair
    FROM (
        SELECT *, first_value(subnets) OVER (
            PARTITION BY rack_id ORDER BY subnets IS NULL, own DESC, room DESC, subnets) AS fabric
        FROM (SELECT *, sum(cardinality(usable)) OVER (PARTITION BY rack_id, subnets) AS room FROM ({_EACH_TRAY}) t) t
    ) n
"""

# A rack's `trays` leave out the spares that it should keep, so a whole rack is all of it but those.
_COUNTS = f"""
    SELECT rack_id,
        count(*) FILTER (WHERE cardinality(usable) = tray_gpus) AS free_trays,
        greatest(count(*) - (SELECT spare_trays FROM devices WHERE id = rack_id), 1) AS trays,
        tray_gpus,
        coalesce(max(cardinality(usable)) FILTER (WHERE cardinality(usable) < tray_gpus), 0) AS spare_gpus,
        coalesce(mode() WITHIN GROUP (ORDER BY switches) FILTER (WHERE switches <> '{{}}'), '{{}}') AS switches,
        fabric
    FROM (SELECT *, max(gpus) OVER (PARTITION BY rack_id) AS tray_gpus FROM ({TRAYS}) trays) trays
    WHERE tray_gpus > 0
    GROUP BY rack_id, tray_gpus, fabric
"""

# A spare stays one for as long as it is fit to be. New ones are taken from the end of the rack.
_CHOOSE_SPARES = f"""
    WITH chosen AS (
        SELECT id, rack_id FROM (
            SELECT id, rack_id, row_number() OVER (
                PARTITION BY rack_id ORDER BY spare DESC, chassis DESC, tray DESC, name DESC) AS turn
            FROM (SELECT *, max(gpus) OVER (PARTITION BY rack_id) AS tray_gpus FROM ({TRAYS}) trays) trays
            WHERE tray_gpus > 0 AND cardinality(for_repair) = tray_gpus
        ) fit WHERE turn <= (SELECT spare_trays FROM devices WHERE id = rack_id)),
    unfit AS (DELETE FROM spares WHERE rack_id = ANY(:racks) AND node_id NOT IN (SELECT id FROM chosen))
    INSERT INTO spares TABLE chosen
    ON CONFLICT (node_id) DO UPDATE SET rack_id = excluded.rack_id WHERE spares.rack_id <> excluded.rack_id
"""

RACK_IS_OPEN = f"{RACK_OBSTACLE} IS NULL AND coalesce(r.health <> ALL(:unhealthy), true)"
_RACK_SPACES = TypeAdapter(list[RackSpace])

NOBODY = 0
"""In place of a tenant's id: one that has no GPUs yet."""


async def recount(tx: Tx) -> None:
    """Choose the spares of the racks that have changed, and count what is left, under the placement lock.

    A rack that changes meanwhile is counted next time.
    """
    stale = await tx.rows("""
        WITH noted AS (DELETE FROM stale_space RETURNING rack_id),
            forgotten AS (DELETE FROM rack_space WHERE rack_id IN (SELECT rack_id FROM noted))
        SELECT DISTINCT rack_id, rack_id IN (SELECT id FROM devices WHERE spare_trays > 0)
            OR rack_id IN (SELECT rack_id FROM spares) AS has_spares FROM noted
    """)
    if with_spares := [row["rack_id"] for row in stale if row["has_spares"]]:
        await tx.run(_CHOOSE_SPARES, racks=with_spares, tenant=NOBODY)
    if stale:
        await tx.run(f"INSERT INTO rack_space {_COUNTS}", racks=[row["rack_id"] for row in stale], tenant=NOBODY)


async def racks(db: Queries, tenant_id: int) -> list[RackSpace]:
    """Each rack's room as of the last `recount`. The tenant's own are counted afresh: it may fill its split trays."""
    own = await db.values(
        """
        SELECT DISTINCT (SELECT rack_id FROM gpus WHERE id = gpu_id) FROM allocations
        WHERE tenant_id = :tenant AND committed
        """,
        tenant=tenant_id,
    )
    counts = "SELECT * FROM rack_space WHERE rack_id <> ALL(CAST(:racks AS int[]))"
    if own:
        counts += f" UNION ALL {_COUNTS}"
    # One JSON value: the driver and SQLAlchemy take several times as long over a row for each rack.
    rows = await db.value(
        f"""
        SELECT CAST(coalesce(json_agg(json_build_array(
            d.name, free_trays * open, trays, tray_gpus, spare_gpus * open, rack_id = ANY(:racks), switches, fabric,
            d.address IS NULL
        )), '[]') AS text)
        FROM ({counts}) counts
        CROSS JOIN LATERAL (
            SELECT name, address,
                CAST({RACK_IS_OPEN} AS int) AS open
            FROM devices r WHERE id = rack_id OFFSET 0
        ) d
        WHERE open = 1 OR rack_id = ANY(:racks)
        """,
        racks=own,
        unhealthy=UNHEALTHY_CONTROLLER,
        tenant=tenant_id,
    )
    return _RACK_SPACES.validate_json(rows)


async def trays(db: Queries, rack_names: Collection[str], tenant_id: int) -> Mapping[str, Sequence[Tray]]:
    found = await db.rows(
        "SELECT id, name FROM devices WHERE lower(name) = ANY(:names)", names=[name.lower() for name in rack_names]
    )
    names = {row["id"]: row["name"] for row in found}
    by_rack: dict[str, list[Tray]] = {name: [] for name in rack_names}
    for row in await db.rows(f"{TRAYS} ORDER BY n.chassis, n.tray, n.name", racks=list(names), tenant=tenant_id):
        by_rack[names[row["rack_id"]]].append(Tray(row["name"], row["usable"], row["own"], tuple(row["switches"])))
    return by_rack


async def for_repair(db: Queries, rack_id: int, tenant_id: int) -> Sequence[tuple[Tray, bool]]:
    """A rack's trays as a repair may use them, each with whether it is a hot spare. A closed rack has none."""
    rows = await db.rows(
        f"""SELECT t.* FROM ({TRAYS}) t JOIN devices r ON r.id = t.rack_id WHERE {RACK_IS_OPEN}
        ORDER BY t.chassis, t.tray, t.name""",
        racks=[rack_id],
        tenant=tenant_id,
        unhealthy=UNHEALTHY_CONTROLLER,
    )
    return [(Tray(row["name"], row["for_repair"], row["own"]), row["spare"]) for row in rows]


async def rack_ids(db: Queries, names: Collection[str]) -> Sequence[int]:
    return await db.values("SELECT id FROM devices WHERE lower(name) = ANY(:names)", names=[n.lower() for n in names])


async def rack_sizes(db: Queries, rack_ids: Collection[int]) -> Mapping[int, int]:
    """How many GPUs each of these racks has, leaving out the spares that it should keep."""
    sql = """SELECT rack_id, count(*) - spare_trays * count(*) / count(DISTINCT node_id) AS count
        FROM gpus JOIN devices r ON r.id = rack_id WHERE rack_id = ANY(:racks) GROUP BY rack_id, spare_trays"""
    return {row["rack_id"]: row["count"] for row in await db.rows(sql, racks=list(rack_ids))}


async def counted_against(db: Queries, tenant_id: int) -> tuple[int, int]:
    """How many GPUs count against a tenant's limit: those that it has, and those that it left and that await a wipe."""
    rows = await db.rows(
        """SELECT count(*) FILTER (WHERE committed) AS has, count(*) FILTER (WHERE awaiting_wipe) AS unwiped
        FROM allocations WHERE tenant_id = :id AND NOT retiring""",
        id=tenant_id,
    )
    return rows[0]["has"], rows[0]["unwiped"]
