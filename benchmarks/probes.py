"""These run inside a server's process, to count what cannot be seen from outside."""

import asyncio
import gc
from collections import Counter

from structlog.contextvars import get_contextvars

from fabricmgr.store.database import Queries
from fabricmgr_adapters.nmxc import NmxController
from fabricmgr_adapters.ufm import Ufm

_counts = Counter()


def count_work():
    """Only what a request causes, which leaves out heartbeats and the like."""

    def counted(what, method):
        def call(*arguments):
            _counts[what] += "request" in get_contextvars()
            return method(*arguments)

        return call

    Queries.bind = staticmethod(counted("SQL statements", Queries.bind))
    for driver in (NmxController, Ufm):
        for name in ("partitions", "survey", "create", "add", "remove", "delete"):
            setattr(driver, name, counted("device calls", getattr(driver, name)))


def work_done():
    return _counts


def live_tasks():
    return sum(type(each) is asyncio.Task and not each.done() for each in gc.get_objects())
