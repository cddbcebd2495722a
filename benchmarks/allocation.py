"""What an allocation costs."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from functools import partial

import psutil

from benchmarks import probes
from benchmarks.fleet import SPARE_TRAYS, node, rack_name, timed
from benchmarks.measures import Row, medians, ratio
from fabricmgr.domain.devices import Credentials, Endpoint, Partition
from fabricmgr_adapters.nmxc import NmxController
from fabricmgr_adapters.ufm import Ufm
from tests.support.api import ok, problem
from tests.support.fabric import last_write

WRITE_S = 0.2
UNUSED_NUMBER = 30_000


def across(racks):
    return [node(rack, SPARE_TRAYS[0]) for rack in range(racks)]


async def bare(lab):
    """A tray in each of 2 racks, and of 16, with writes that take 200 ms.

    Bare is what the server does for it, through the same drivers on open connections: on both racks and UFM at once,
    read, create, read back. The allocation is timed from an HTTP client.
    """
    for fleet in await lab.fleets():
        async with AsyncExitStack() as stack:
            tenant = await fleet.new_tenant()
            samplers = [await _bare_calls(fleet, stack), partial(fleet.allocation_s, tenant, *across(2))]
            samplers += [partial(fleet.allocation_s, tenant, *across(16))] if fleet.racks >= 16 else []
            await fleet.sim.latency(write_s=WRITE_S)
            bare_s, two_s, *sixteen_s = await medians(lab.scaled(15, 2), *samplers)
            await fleet.sim.latency()
        yield ratio(f"Two-rack allocation against bare calls, among {fleet}", two_s, bare_s, 1.05)
        if sixteen_s:
            yield ratio(f"16 racks against 2, among {fleet}", *sixteen_s, two_s, 1.5)


async def _bare_calls(fleet, stack):
    site, members, ports = fleet.sim.site, {}, []
    for rack in range(2):
        gpus = (await fleet.sim.hardware(node(rack, SPARE_TRAYS[-1])))["gpus"]
        members[NmxController(Endpoint(site["racks"][rack]["controller"]))] = [gpu["location"] for gpu in gpus]
        ports += [port["guid"] for gpu in gpus for port in gpu["ports"]]
    members[Ufm(Endpoint(site["subnets"][0]["url"], Credentials(fleet.sim.token)))] = ports
    partitions = {driver: Partition(UNUSED_NUMBER, "bare", frozenset(each)) for driver, each in members.items()}
    for driver in partitions:
        stack.push_async_callback(driver.close)

    async def create(driver, partition):
        await driver.partitions(partition.number)
        await driver.create(partition)
        await driver.partitions(partition.number)

    async def sample():
        started = time.perf_counter()
        await asyncio.gather(*(create(*each) for each in partitions.items()))
        took_s = time.perf_counter() - started
        await asyncio.gather(*(driver.delete(partition) for driver, partition in partitions.items()))
        return took_s

    return sample


async def flat(lab):
    """The two-rack allocation with devices that add no delay, on each fleet in turn: one at a time, then in runs.

    Taking turns singly spreads one fleet's background work over all. In a run's mean, each fleet bears its own.
    """
    smallest, *others = fleets = await lab.fleets()
    tenants = [await fleet.new_tenant() for fleet in fleets]

    async def mean_s(count, fleet, tenant):
        return statistics.mean([await fleet.allocation_s(tenant, *across(2)) for _ in range(count)])

    for how, count, rounds in (("singly", 1, lab.scaled(100, 5)), ("in runs", lab.scaled(50, 2), lab.scaled(11, 1))):
        samplers = [partial(mean_s, count, *each) for each in zip(fleets, tenants, strict=True)]
        base_s, *others_s = await medians(rounds, *samplers)
        for fleet, took_s in zip(others, others_s, strict=True):
            yield ratio(f"Allocation at zero latency, {how}, {fleet} against {smallest.racks}", took_s, base_s, 1.25)


async def counts(lab):
    """What one request causes, counted in a further replica: SQL statements besides BEGIN and COMMIT, and driver calls.

    Each is the least of five tries, since a slow operation also writes its progress.
    """
    shapes = {
        "2": [f"{each}:0" for each in across(2)],
        "8": across(2),
        "24": [node(rack, tray) for rack in range(2) for tray in SPARE_TRAYS],
        "32 in 8 racks": across(8),
    }
    found = {}
    for fleet in await lab.fleets():
        async with fleet.process("serve", "--no-reconcile", patch=probes.count_work) as server:
            api, tenant = await fleet.client(server), await fleet.new_tenant()
            for shape, specs in shapes.items():
                tries = []
                for _ in range(5):
                    before = await server.ask(probes.work_done)
                    ok(await api.allocate(tenant, *specs))
                    tries.append(await server.ask(probes.work_done) - before)
                    ok(await api.set(tenant))
                found[fleet.racks, shape] = min(tries, key=lambda work: work.total())

    def same(measure, what, keys):
        values = [found[key][what] for key in keys]
        return Row(
            f"{what} {measure}", ", ".join(map(str, values)), "the same", len(set(values)) == 1 and values[0] > 0
        )

    for what in ("SQL statements", "device calls"):
        yield same("per allocation, by fleet size", what, [(racks, "8") for racks in lab.sizes])
    yield same(f"by GPUs: {', '.join(shapes)}", "SQL statements", [(lab.sizes[-1], shape) for shape in shapes])


async def throughput(lab):
    """32 tenants each take a GPU at the same moment, spread over the racks, against one alone; 200 ms a write.

    The floor is the CPU time of everything on this machine, the simulator and the clients included, over its cores.
    """
    for fleet in await lab.fleets():
        wishes = [
            (await fleet.client(fleet.server), await fleet.new_tenant(), f"{node(rack, SPARE_TRAYS[0])}:{index}")
            for index, rack in (divmod(number, fleet.racks) for number in range(32))
        ]

        floors_s = []

        async def at_once(wishes, floors_s=floors_s):
            started, _ = time.perf_counter(), psutil.cpu_percent()
            await asyncio.gather(*(timed(api.allocate(tenant, gpu)) for api, tenant, gpu in wishes))
            took_s = time.perf_counter() - started
            if len(wishes) > 1:
                floors_s.append(took_s * psutil.cpu_percent() / 100)
            await asyncio.gather(*(timed(api.set(tenant)) for api, tenant, _ in wishes))
            return took_s

        await fleet.sim.latency(write_s=WRITE_S)
        one_s, all_s = await medians(lab.scaled(9, 1), partial(at_once, wishes[:1]), partial(at_once, wishes))
        await fleet.sim.latency()
        gain = len(wishes) * one_s / all_s
        result = f"{gain:.1f}x ({all_s * 1000:,.0f} ms for all; floor {statistics.median(floors_s) * 1000:,.0f} ms)"
        yield Row(f"Throughput of 32 tenants against one, among {fleet}", result, "at least 16x", gain >= 16)


async def history(lab):
    """Two equal fleets, one with a million copies of its operations and events, from the last 12 days."""
    rows = lab.scaled(1_000_000, 10_000)
    async with AsyncExitStack() as stack:
        old, new = [await lab.build(lab.sizes[0], stack) for _ in range(2)]
        await _age(old, rows)
        samplers = {"Allocation": [partial(f.allocation_s, await f.new_tenant(), *across(2)) for f in (old, new)]}
        for path in (
            "/operations?limit=5",
            "/operations?tenant=local_0&limit=1",
            f"/operations?node={node(0, 11)}&limit=1",
            "/operations?state=rolled_back",
            "/events/history?limit=5",
            "/tenants?limit=5",
        ):  # Pages that even the short history fills.
            samplers[f"GET {path}"] = [lambda api=fleet.api, path=path: timed(api.get(path)) for fleet in (old, new)]
        for name, pair in samplers.items():
            yield ratio(f"{name}, after {rows:,} operations", *await medians(lab.scaled(60, 5), *pair), 1.25)


async def _age(fleet, rows):
    same = "tenant_id, kind, state, actor, added, removed, nodes, gpus_after, steps, warnings, caller"
    at = f"now() - ({rows} - n) * interval '1 s'"
    await fleet.query(
        f"""WITH seed AS (SELECT row_number() OVER () - 1 AS turn, * FROM operations)
        INSERT INTO operations (id, created_at, ended_at, {same}) SELECT gen_random_uuid(), {at}, {at}, {same}
        FROM generate_series(1, {rows}) n JOIN seed ON turn = n % (SELECT count(*) FROM seed)"""
    )
    same = "type, severity, detail, tenant_id, device, actor, data"
    await fleet.query(
        f"""WITH seed AS (SELECT row_number() OVER () - 1 AS turn, * FROM events)
        INSERT INTO events (position, at, {same}) SELECT nextval('event_positions'), {at}, {same}
        FROM generate_series(1, {rows}) n JOIN seed ON turn = n % (SELECT count(*) FROM seed)"""
    )
    await fleet.query("VACUUM ANALYZE")
    await fleet.query("CHECKPOINT")


async def giant(lab):
    """One request for every GPU of 100 empty racks: first with the last rack refusing its write, then unhindered."""
    async with AsyncExitStack() as stack:
        fleet = await lab.build(lab.scaled(100, 6), stack, fill=False)
        sim, tenant = fleet.sim, await fleet.new_tenant()
        nodes = [each["name"] for rack in sim.site["racks"] for each in rack["nodes"]]
        before, since = await sim.state(), await last_write(sim)
        await sim.fault(rack_name(fleet.racks - 1), "refuse")
        started = time.perf_counter()
        state = problem(await fleet.api.allocate(tenant, *nodes), 502, "device_failed")["operation"]["state"]
        result = f"{state} in {time.perf_counter() - started:.1f} s, {len(await sim.writes(since=since))} writes"
        undone = state == "rolled_back" and await sim.state() == before
        yield Row(f"One tenant taking {fleet}, refused by the last", result, "devices as before", undone)

        took_s = await timed(fleet.api.allocate(tenant, *nodes))
        fenced = [len(each["gpus"]) for each in (await sim.pkeys()).values()]
        fenced += [sum(len(p["gpus"]) for rack in (await sim.state())["racks"].values() for p in rack["partitions"])]
        result = f"{min(fenced):,} GPUs fenced in {took_s:.1f} s"
        yield Row(f"One tenant taking {fleet}", result, "one operation", fenced == [4 * len(nodes)] * 2)
