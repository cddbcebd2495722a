"""This replica's right to act.

The database keeps a replica's row until its heartbeat has been silent for one term. We stop trusting the lease a little
sooner, by counting from before each heartbeat was sent. So by the time anyone can take over, this process has stopped
starting device calls, even if it was paused and has heard nothing.
"""

import asyncio
import os
import socket
import time
from dataclasses import dataclass, field
from uuid import UUID, uuid4

import structlog

from fabricmgr.store.database import Database
from fabricmgr.store.replica import replicas

log = structlog.get_logger()


def own_name() -> str:
    return f"{socket.gethostname()}/{os.getpid()}"


class Lapsed(Exception):
    def __init__(self) -> None:
        super().__init__("the server lost touch with its database for longer than its lease")


@dataclass(slots=True)
class Term:
    """One unbroken tenure. A replica that has been taken over starts another, under a new id."""

    id: UUID = field(default_factory=uuid4)
    good_until: float = 0

    @property
    def good(self) -> bool:
        return time.monotonic() < self.good_until

    def check(self) -> None:
        if not self.good:
            raise Lapsed


class Lease:
    def __init__(self, database: Database, ttl_s: float, *, reconciles: bool) -> None:
        self._database = database
        self._ttl_s = ttl_s
        self._reconciles = reconciles
        self._renewed = asyncio.Event()
        self.term = Term()
        self.claims: set[UUID] = set()  # a claim of ours in the database that is not in here has been given up

    async def renew(self) -> None:
        sent = time.monotonic()
        term = self.term
        async with self._database.statements() as db:
            if not await replicas.renew(db, term.id, self._ttl_s):
                if term.good_until:
                    log.warning("this replica was taken over, and starts afresh")
                term = Term()
                await replicas.join(db, term.id, own_name(), self._reconciles, self._ttl_s)
        term.good_until = sent + self._ttl_s
        self.term = term
        self._renewed.set()
        self._renewed.clear()

    @property
    def unrenewed_s(self) -> float:
        """How long ago the last heartbeat that the database took was sent."""
        return time.monotonic() - (self.term.good_until - self._ttl_s)

    async def next_renewal(self) -> None:
        """Wait for proof that the database is there, at no cost to it."""
        await self._renewed.wait()
