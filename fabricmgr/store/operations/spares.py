"""Hot spares, as they stood when their racks were last counted. `space.recount` chooses them."""

from typing import NamedTuple

from fabricmgr.store.database import Queries


class RackSpares(NamedTuple):
    rack: str
    wanted: int
    trays: int
    gpus: int


async def by_rack(db: Queries) -> list[RackSpares]:
    """Each rack that should keep spares."""
    return await db.all(
        RackSpares,
        """SELECT r.name AS rack, r.spare_trays AS wanted, count(DISTINCT s.node_id) AS trays, count(g.id) AS gpus
        FROM devices r LEFT JOIN spares s ON s.rack_id = r.id LEFT JOIN gpus g ON g.node_id = s.node_id
        WHERE r.spare_trays > 0 GROUP BY r.id ORDER BY lower(r.name)""",
    )
