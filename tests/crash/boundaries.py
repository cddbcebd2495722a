"""Runs inside a server: names each boundary that a tenant's operation crosses, and stops it dead at a chosen one."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

from structlog.contextvars import get_contextvars

from fabricmgr.control.operations import coordinator
from fabricmgr.store.database import Database
from fabricmgr_adapters.nmxc import NmxController
from fabricmgr_adapters.ufm import Ufm

_tenant = ContextVar("tenant", default=None)
_crossed = defaultdict(list)


def crossed():
    return _crossed


def watch(stops):
    """`stops` names a boundary by tenant."""

    async def cross(side, step):
        if tenant := _tenant.get():  # and not a heartbeat, or other upkeep
            times = sum(each.startswith(f"{side} {step}") for each in _crossed[tenant])
            _crossed[tenant].append(boundary := f"{side} {step} {times + 1}")
            while boundary == stops.get(tenant):
                with suppress(asyncio.CancelledError):  # not even its deadline moves it on
                    await asyncio.Future()

    def watched(write):
        async def call(*arguments):
            step = f"{get_contextvars()['device']} write"
            await cross("before", step)
            await write(*arguments)
            await cross("after", step)

        return call

    @asynccontextmanager
    async def watched_transaction(database, **options):
        await cross("before", "transaction")
        async with transaction(database, **options) as tx:
            yield tx
        await cross("after", "transaction")

    async def watched_submit(plane, caller, change, *options):
        token = _tenant.set(change.tenant)
        try:
            return await submit(plane, caller, change, *options)
        finally:
            _tenant.reset(token)

    transaction, Database.transaction = Database.transaction, watched_transaction
    submit, coordinator.submit = coordinator.submit, watched_submit
    for driver in (NmxController, Ufm):
        for verb in ("create", "add", "remove", "delete"):
            setattr(driver, verb, watched(getattr(driver, verb)))
