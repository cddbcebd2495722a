"""Carry cordons and pauses across a restore, from the database that it replaces."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from fabricmgr.store.database import Queries, Tx, as_json


class Precaution(NamedTuple):
    kind: Literal["pause", "rack", "node", "gpu"]  # The last three are cordons.
    name: str
    gpu: int | None
    reason: str


async def read(db: Queries) -> list[Precaution]:
    """It reads only columns of the first schema, since the database may be of any release."""
    return await db.all(
        Precaution,
        """SELECT * FROM (
            SELECT 'pause', name, CAST(NULL AS int), paused FROM devices
            UNION ALL SELECT 'rack', name, NULL, cordon FROM devices
            UNION ALL SELECT 'node', name, NULL, cordon FROM nodes
            UNION ALL SELECT 'gpu', n.name, g.index, g.cordon FROM gpus g JOIN nodes n ON n.id = g.node_id
        ) p(kind, name, gpu, reason) WHERE reason IS NOT NULL ORDER BY kind, name, gpu""",
    )


async def add(tx: Tx, precautions: Sequence[Precaution]) -> None:
    """Set them on whatever has the same name. None is lifted."""
    given = "jsonb_to_recordset(:given) p(kind text, name text, gpu int, reason text)"
    for statement in (
        f"UPDATE devices d SET paused = p.reason FROM {given} WHERE p.kind = 'pause' AND p.name = d.name",
        f"UPDATE devices d SET cordon = p.reason FROM {given} WHERE p.kind = 'rack' AND p.name = d.name",
        f"UPDATE nodes n SET cordon = p.reason FROM {given} WHERE p.kind = 'node' AND p.name = n.name",
        f"""UPDATE gpus g SET cordon = p.reason FROM nodes n, {given}
        WHERE p.kind = 'gpu' AND p.name = n.name AND (g.node_id, g.index) = (n.id, p.gpu)""",
    ):
        await tx.run(statement, given=as_json([each._asdict() for each in precautions]))
