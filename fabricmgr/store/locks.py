"""Advisory locks. Each ends with its transaction."""

from collections.abc import Iterable
from enum import IntEnum

from fabricmgr.store.connections import REPLICA_LOCK
from fabricmgr.store.database import Tx


class Lock(IntEnum):
    MIGRATION = 1
    SITE = 2  # shared by whatever relies on the site staying as it is
    PLACEMENT = 3
    RACK = 4  # one for each rack, while its partition numbers and multicast groups are booked
    PKEYS = 5
    EVENTS = 6  # taken by the trigger that numbers events
    FIRST_TOKEN = 7
    RESERVATIONS = 8  # taken before the site lock, while trays are chosen for a period
    HEALTH = 12  # nodes' failures, and the repairs that they open
    PORTS = 20  # two subnets' surveys can concern the same port
    REPLICA = REPLICA_LOCK  # the one lock that lasts for a session


async def take(tx: Tx, lock: Lock, keys: Iterable[int] = (0,)) -> None:
    await tx.run(
        "SELECT pg_advisory_xact_lock(:lock, key) FROM unnest(CAST(:keys AS int[])) key",
        lock=lock.value,
        keys=sorted(keys),
    )
