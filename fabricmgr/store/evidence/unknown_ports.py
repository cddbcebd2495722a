"""The ports in the site document that may no longer be their nodes' real ones."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fabricmgr.domain.devices import Member, SubnetSurvey
from fabricmgr.store.database import Queries
from fabricmgr.store.operations.allocations import PORT_OWNERS


async def find(db: Queries, subnet_id: int, survey: SubnetSurvey) -> Sequence[Member]:
    """The subnet's ports that a survey lacks, apart from those that are merely down.

    Some UFMs leave out a port that has no link. A port counts as merely down if it once had a link, the rest of its
    node is still listed, and no port that the site lacks is cabled to its switch.
    """
    return await db.values(
        """WITH sides AS (
            SELECT guid, p.node_id, p.subnet_id, s.guid IS NOT NULL AS listed, coalesce(s.switch, p.switch) AS switch
            FROM (SELECT guid, coalesce(g.node_id, p.service_node_id, -host_id) AS node_id, subnet_id, switch
                FROM ports p LEFT JOIN gpus g ON g.id = gpu_id
                WHERE NOT for_services OR up IS NOT NULL) p
            FULL JOIN unnest(CAST(:guids AS text[]), CAST(:switches AS text[])) s(guid, switch) USING (guid)),
        judged AS (
            SELECT *, bool_or(listed) OVER (PARTITION BY node_id) AS node_listed,
                bool_or(node_id IS NULL) OVER (PARTITION BY switch) AS stranger_nearby FROM sides)
        SELECT guid FROM judged WHERE NOT listed AND coalesce(subnet_id = :subnet, true)
            AND (switch IS NULL OR stranger_nearby OR NOT node_listed)""",
        subnet=subnet_id,
        guids=[port.guid for port in survey.ports],
        switches=[port.switch for port in survey.ports],
    )


class Owned(NamedTuple):
    tenant: str
    tenant_id: int
    nodes: Sequence[str]
    guids: Sequence[Member]


async def by_tenant(db: Queries, subnet_id: int, guids: Collection[Member]) -> list[Owned]:
    """Those of these ports that tenants have, unless another subnet has listed them since."""
    return await db.all(
        Owned,
        f"""SELECT t.name AS tenant, t.id AS tenant_id, array_agg(DISTINCT coalesce(n.name, h.name)) AS nodes,
            array_agg(guid) AS guids
        FROM ({PORT_OWNERS}) o JOIN ports p ON p.guid = o.member JOIN tenants t ON t.id = o.tenant_id
            LEFT JOIN gpus g ON g.id = p.gpu_id LEFT JOIN nodes n ON n.id = coalesce(g.node_id, p.service_node_id)
            LEFT JOIN hosts h ON h.id = p.host_id
        WHERE o.member = ANY(:guids) AND coalesce(p.subnet_id = :subnet, true)
        GROUP BY t.id ORDER BY t.id""",
        subnet=subnet_id,
        guids=list(guids),
    )
