"""What the isolation report needs beyond the audit."""

from collections.abc import Collection

from fabricmgr.store.database import Tx


async def uids(tx: Tx, gpu_ids: Collection[int]) -> dict[int, str | None]:
    rows = await tx.rows("SELECT id, uid FROM gpus WHERE id = ANY(:ids)", ids=list(gpu_ids))
    return {row["id"]: row["uid"] for row in rows}
