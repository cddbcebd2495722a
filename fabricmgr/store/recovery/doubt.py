"""Whether the database may have lost commits, so that its records must not be imposed on the devices."""

from fabricmgr.models.maintenance import RecoveryCause
from fabricmgr.store.database import Tx

# A replica of the first release lifts the pause without clearing the column.
RECOVERY = "(SELECT recovery FROM site WHERE paused IS NOT NULL)"


async def begin_recovery(tx: Tx, cause: RecoveryCause, reason: str) -> None:
    """Pause the site until it has been compared with the fabric."""
    await tx.run("UPDATE site SET paused = :reason, recovery = :cause", reason=reason, cause=cause)
