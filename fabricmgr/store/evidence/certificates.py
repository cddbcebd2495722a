"""When the certificates that each device's connections rely on expire, as last read."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from fabricmgr.store.database import Queries

_RECHECK = "interval '1 hour'"
_ENCRYPTED = """(SELECT id, name, revision, credentials, e.* FROM devices,
        LATERAL (VALUES ('device', address, server_name), ('witness', witness, NULL)) e(endpoint, url, server_name)
    WHERE split_part(url, '://', 1) = ANY(:schemes))"""


class Due(NamedTuple):
    id: int
    endpoint: str  # `device`, or a subnet's `witness`
    url: str
    server_name: str | None
    credentials: str | None


async def claim_due(db: Queries, schemes: Sequence[str], most: int) -> list[Due]:
    """Take the endpoints that are new, have changed or were last read long ago. Of two replicas, one gets each."""
    return await db.all(
        Due,
        f"""WITH due AS (
            SELECT e.* FROM {_ENCRYPTED} e LEFT JOIN certificates c ON (c.device_id, c.endpoint) = (e.id, e.endpoint)
            WHERE coalesce(c.revision <> e.revision OR c.checked_at < now() - {_RECHECK}, true)
            ORDER BY e.id, e.endpoint LIMIT :most),
        claimed AS (
            INSERT INTO certificates AS c (device_id, endpoint, revision, checked_at)
            SELECT id, endpoint, revision, now() FROM due
            ON CONFLICT (device_id, endpoint) DO UPDATE SET revision = excluded.revision, checked_at = now()
            WHERE c.revision <> excluded.revision OR c.checked_at < now() - {_RECHECK}
            RETURNING device_id AS id, endpoint)
        SELECT id, endpoint, url, server_name, credentials FROM claimed JOIN due USING (id, endpoint)""",
        schemes=list(schemes),
        most=most,
    )


async def record(db: Queries, due: Due, what: str, expires_at: datetime, *, whole: bool) -> None:
    """Store the certificate that expires first. A reading that is not `whole` cannot show that another was renewed."""
    await db.run(
        """UPDATE certificates SET what = :what, expires_at = :expires_at WHERE (device_id, endpoint) = (:id, :endpoint)
            AND (:whole OR coalesce(expires_at >= :expires_at, true))""",
        id=due.id,
        endpoint=due.endpoint,
        what=what,
        expires_at=expires_at,
        whole=whole,
    )


async def expiries(db: Queries, schemes: Sequence[str]) -> dict[tuple[str, str, str], float]:
    """Unix times, by device, endpoint and certificate."""
    rows = await db.rows(
        f"""SELECT e.name, e.endpoint, c.what, c.expires_at FROM {_ENCRYPTED} e
        JOIN certificates c ON (c.device_id, c.endpoint) = (e.id, e.endpoint) WHERE c.expires_at IS NOT NULL""",
        schemes=list(schemes),
    )
    return {(row["name"], row["endpoint"], row["what"]): row["expires_at"].timestamp() for row in rows}
