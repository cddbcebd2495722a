"""What a crowd of tenants gets from a slow device."""

import asyncio
import time
from contextlib import AsyncExitStack

from benchmarks.fleet import node
from benchmarks.measures import Row
from tests.support.api import ok


async def serial(lab):
    """50 tenants each ask for a tray in two racks at once, of a UFM that takes 2 s a write, one at a time.

    A tenant that is refused asks again when `Retry-After` says. The floor is the time that UFM needs for 50 writes.
    """
    tenants, write_s = lab.scaled(50, 10), lab.scaled(2, 0.2)
    for replicas in (1, 2):
        async with AsyncExitStack() as stack:
            fleet = await lab.build(8, stack, fill=False)
            others = [await stack.enter_async_context(fleet.process("serve")) for _ in range(replicas - 1)]
            apis = [fleet.api, *[await fleet.client(server) for server in others]]
            names = [await fleet.new_tenant() for _ in range(tenants)]
            await fleet.sim.configure("compute", serial_writes=True, write_latency_s=write_s)
            started = time.perf_counter()
            refusals = await asyncio.gather(*(_insist(apis[at % replicas], name, at) for at, name in enumerate(names)))
            over_floor = (time.perf_counter() - started) / (tenants * write_s)
            undone = sum(each["state"] != "succeeded" for each in await fleet.api.items("/operations"))
        result = f"{over_floor:.2f}x the floor, {undone} rollbacks, {sum(refusals)} refusals"
        measure = f"{tenants} tenants on a serial UFM, through {replicas} of our replicas"
        yield Row(measure, result, "at most 1.2x, no rollback", over_floor <= 1.2 and not undone)


async def _insist(api, tenant, number):
    """Returns how often the tenant was refused."""
    tray, pair = divmod(number, 4)
    refusals = 0
    while (reply := await api.allocate(tenant, node(2 * pair, tray + 1), node(2 * pair + 1, tray + 1))).is_server_error:
        refusals += 1
        await asyncio.sleep(int(reply.headers.get("Retry-After", 1)))
    ok(reply)
    return refusals
