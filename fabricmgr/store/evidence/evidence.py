"""What the isolation report needs beyond the audit."""

from collections.abc import Collection

from fabricmgr.store.database import Queries


async def uids(db: Queries, gpu_ids: Collection[int]) -> dict[int, str | None]:
    rows = await db.rows("SELECT id, uid FROM gpus WHERE id = ANY(:ids)", ids=list(gpu_ids))
    return {row["id"]: row["uid"] for row in rows}
