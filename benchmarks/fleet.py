"""What the benchmarks run against: a server process, PostgreSQL with fsync on, and the simulator."""

import asyncio
import secrets
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rich.console import Console

from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator import Simulator
from tests.support.api import Api, ok, until_passes
from tests.support.processes import Process, query

progress = Console(stderr=True, highlight=False)
SPARE_TRAYS = (16, 17, 18)


def node(rack, tray):
    return f"r{rack:02}-n{tray:02}"


def rack_name(rack):
    return f"rack{rack:02}"


@dataclass
class Fleet:
    racks: int
    sim: Simulator
    database_url: str
    settings: dict
    stack: AsyncExitStack
    server: Process = None
    api: Api = None
    started_at: datetime = None

    def __str__(self):
        return f"{self.racks:,} racks"

    async def start(self):
        self.started_at = datetime.now(UTC)
        self.server = await self.stack.enter_async_context(self.process("serve"))
        self.api = await self.client(self.server)

    def process(self, *arguments, **options):
        return Process(*arguments, database_url=self.database_url, ufm_token=self.sim.token, **self.settings, **options)

    async def client(self, server):
        api = await self.stack.enter_async_context(Api(server.url))
        api.timeout = 600
        return api

    async def query(self, sql):
        return await query(self.database_url, sql)

    async def ready(self):
        async def all_ready():
            await asyncio.sleep(0.2)
            assert await self.query("SELECT name, error FROM devices WHERE state <> 'ready' LIMIT 3") == []

        await until_passes(all_ready, 900)

    async def new_tenant(self):
        name = f"bench_{secrets.token_hex(4)}"
        ok(await self.api.post("/tenants", json={"name": name}))
        return name

    async def allocation_s(self, tenant, *specs):
        """Times an allocation, and gives the GPUs back."""
        took_s = await timed(self.api.allocate(tenant, *specs))
        ok(await self.api.set(tenant))
        return took_s

    async def fill(self):
        """58 GPUs of every 72, through the API: in each rack a tenant of its own, and one that spans four racks."""
        shares = {
            f"local_{rack}": [*(node(rack, tray) for tray in range(11, 15)), f"{node(rack, 15)}:0,1"]
            for rack in range(self.racks)
        }
        for rack in range(self.racks):
            shares.setdefault(f"wide_{rack // 4}", []).extend(node(rack, tray) for tray in range(1, 11))
        waiting = iter(shares.items())

        async def work():
            for name, specs in waiting:
                ok(await self.api.post("/tenants", json={"name": name}))
                ok(await self.api.allocate(name, *specs))

        await asyncio.gather(*(work() for _ in range(8)))
        await self.query("ANALYZE")


@dataclass
class Lab:
    """Builds fleets as sections ask for them. The standing ones run side by side, so that samples can alternate."""

    cluster: Cluster
    stack: AsyncExitStack
    sizes: tuple[int, ...] = ()
    quick: bool = False
    _standing: dict[int, Fleet] = field(default_factory=dict)

    def scaled(self, full, quick):
        return quick if self.quick else full

    async def fleet(self, racks):
        if racks not in self._standing:
            self._standing[racks] = await self.build(racks, self.stack)
        return self._standing[racks]

    async def fleets(self):
        return [await self.fleet(racks) for racks in self.sizes]

    async def build(self, racks, stack, *, fill=True, **settings):
        """Settings are the product's defaults unless given."""
        started, database = time.monotonic(), f"bench_{secrets.token_hex(4)}"
        await query(self.cluster.url(), f"CREATE DATABASE {database}")
        sim = await stack.enter_async_context(Simulator(racks))
        fleet = Fleet(racks, sim, self.cluster.url(database), settings, stack)
        await fleet.start()
        ok(await fleet.api.put("/site", json=sim.site))
        await fleet.ready()
        progress.print(f"{fleet} are ready after {time.monotonic() - started:.0f} s")
        if fill:
            await fleet.fill()
            progress.print(f"{fleet} are 80% allocated after {time.monotonic() - started:.0f} s")
        return fleet


async def timed(request, status=None):
    started = time.perf_counter()
    response = await request
    took_s = time.perf_counter() - started
    ok(response, status)
    return took_s
