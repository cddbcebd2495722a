"""A run in which the database is restored or failed over, once in each way, and then recovered.

Nobody else edits the devices here, so each difference that the product finds must come from the lost commits.
"""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

from fabricmgr.store.recovery import backup
from tests.chaos import checker
from tests.chaos.clients import Client
from tests.chaos.ledger import Finding, Ledger
from tests.chaos.nemesis import WRITE_FAULTS, Nemesis
from tests.chaos.run import TIMINGS, Balancer, Report, at_rest, collect, logged
from tests.chaos.site_changes import Operator
from tests.support import fabric
from tests.support.api import Api, eventually, ok, until_passes
from tests.support.processes import Process
from tests.support.waiting import until_unused

CLIENTS = 6
CHOICES = ("fabric", "database", "force")
DISASTERS = [("caught up", None), *((loss, choice) for loss in ("restore", "behind") for choice in CHOICES)]


class FailingWrites(Nemesis):
    def __init__(self, *scene):
        super().__init__(*scene)
        faults = self._call_faults()
        self._decks = [(1, {name: faults[name] for name in (f"write: {kind}" for kind in WRITE_FAULTS)})]


async def run(sim, cluster, folder, *, seed, operations, disasters=DISASTERS, patch=None, slowdown=1):
    """`cluster` is a `Replicated`. Each disaster has its share of the operations, half of them before the copy."""
    timings = {name: seconds * slowdown for name, seconds in TIMINGS.items()}
    settings = timings | {"database_url": cluster.url(), "ufm_token": sim.token}
    async with AsyncExitStack() as stack:
        replicas = [Process("serve", patch=patch, log=folder / f"replica-{name}.log", **settings) for name in "ab"]
        for replica in replicas:
            await stack.enter_async_context(replica)
        site = Site(sim, cluster, replicas, folder, seed, timings, 30 * slowdown)
        async with site.api() as api:
            await api.set_up(sim.site, tenants=())
        for loss, choice in disasters:
            await site.strike(loss, choice, max(operations // len(disasters) // 2, 2 * CLIENTS))
            print(f"{len(site.ledger.operations):,} operations, after: {loss} {choice or ''}", flush=True)
            if site.ledger.findings:
                break
        replay = checker.Replay(sim.site, site.ledger, timings["settle_s"])
        replay.play(site.writes.values(), await sim.violations())
        return Report(replay.findings + site.ledger.findings + logged(replicas), site.ledger, site.fired, replay.counts)


class Site:
    def __init__(self, sim, cluster, replicas, folder, seed, timings, patience_s):
        self.ledger, self.writes, self.fired = Ledger(), {}, Counter()
        self._sim, self._cluster, self._balancer = sim, cluster, Balancer(replicas)
        self._dump, self._rng, self._timings, self._patience_s = (
            folder / "dump",
            random.Random(seed),
            timings,
            patience_s,
        )
        self._rounds = 0

    def api(self):
        return Api(self._balancer.replicas[0].url)

    async def strike(self, loss, choice, operations):
        earlier = set(self.ledger.operations)
        if loss != "restore":
            await self._cluster.add_standby()
        async with self._busy():
            await self._after(operations)
            if loss == "restore":
                await backup.backup(self._cluster.url(), self._dump)
            else:
                await (self._cluster.fall_behind() if loss == "behind" else self._cluster.fail_over())
            await self._after(operations)
        swapped = await self._swap_a_tray()
        await self._rest()
        if choice:
            await self._lose(loss)
            await self._tell_of_swap(swapped)
            await self._recover(choice)
            await self._rest()
        else:
            async with self.api() as api:
                self.ledger.findings += [
                    Finding("acknowledged change lost", f"operation {key}, in a failover that lost nothing")
                    for key in self.ledger.operations.keys() - earlier
                    if not (await api.get(f"/operations/{key}")).is_success
                ]
        await self._empty()
        self.fired[f"PostgreSQL: {loss}" + (f", then {choice}" if choice else "")] += 1

    @asynccontextmanager
    async def _busy(self):
        stop, self._rounds = asyncio.Event(), self._rounds + 1
        nemesis = FailingWrites(self._rng.random(), self._sim, None, self._balancer, self._timings)
        async with self.api() as http, asyncio.TaskGroup() as tasks:
            tasks.create_task(nemesis.run(stop))
            for number in range(CLIENTS):
                name, rng = f"r{self._rounds}t{number}", random.Random(self._rng.random())
                tasks.create_task(Client(name, rng, self._sim.site, http, self._balancer, self.ledger).run(stop))
            yield
            stop.set()
        self.fired += nemesis.fired

    async def _swap_a_tray(self):
        async with self.api() as api:
            node = await Operator(self._sim, self.ledger, api, self._balancer).swap_in_use(self._rng)
        self.fired["tray: swapped after the copy"] += bool(node)
        return node

    async def _tell_of_swap(self, node):
        """The database has forgotten the swap. As the manual says, the new ports are given before a side is taken."""
        trays = (each for rack in (await self._sim.current_site())["racks"] for each in rack["nodes"])
        async with self.api() as api:
            for tray in (each for each in trays if each["name"] == node):
                await Operator(self._sim, self.ledger, api, self._balancer).set_node(tray)

    async def _after(self, operations):
        goal = self.ledger.outcomes["succeeded"] + operations
        while (done := self.ledger.outcomes["succeeded"]) < goal:

            async def progress(done=done):
                return self.ledger.outcomes["succeeded"] > done

            await eventually(progress, 2 * self._patience_s)
            await collect(self._sim, self.writes)

    async def _rest(self):
        async with self.api() as api:
            self.ledger.findings += await at_rest(api, self._sim, self.ledger, None, self._patience_s)
        await collect(self._sim, self.writes)

    async def _lose(self, loss):
        since = await fabric.last_write(self._sim)
        if loss == "behind":
            await self._cluster.fail_over()
        else:
            await asyncio.gather(*(replica.kill() for replica in self._balancer.replicas))
            await until_unused(self._cluster.url())
            await backup.restore(self._cluster.url(), self._dump, "operator", replace=True)
            await asyncio.gather(*(replica.start() for replica in self._balancer.replicas))
        async with self.api() as api:

            async def held():
                return (await api.read("/maintenance"))["recovery"]

            await eventually(held, self._patience_s)
            await api.ready()
            await self._judge_what_is_said(api)
        if writes := await self._sim.writes(since=since):
            self.ledger.findings.append(Finding("wrote before a side was taken", str(writes)))

    async def _judge_what_is_said(self, api):
        """Nothing moves until a side is taken, so each statement can be held against the devices as they are."""
        fences, find = await fabric.fences(self._sim), self.ledger.findings.append
        recorded = fabric.expected(self._sim.site, holdings := await fabric.holdings(api))
        free = {(gpu["node"], gpu["index"]) for gpu in await api.items("/gpus", state="free")}
        if taken := free & set().union(*fences.values()):
            find(Finding("said free", f"{sorted(taken)}, after commits were lost"))
        for tenant in await api.items("/tenants"):
            if tenant["status"] == "verified" and any(
                gpus - fences.get(key, set()) for key, gpus in recorded.items() if key[1] == tenant["name"]
            ):
                find(Finding("said verified", f"of {tenant['name']}, after commits were lost"))
        for tenant, gpus in holdings.items():
            others = set().union(*(each for key, each in fences.items() if key[1] != tenant))
            if others & set(gpus) and (await api.read("/audit", tenant=tenant))["verdict"] == "isolated":
                find(Finding("said isolated", f"of {tenant}, whose GPUs another has since commits were lost"))

    async def _recover(self, choice):
        ledger = self.ledger
        async with self.api() as api:
            running, recorded = ledger.holdings(), await fabric.holdings(api)
            if choice == "force":
                await self._force(api, running, recorded)
                ok(await api.post("/pause", json={"reason": "to finish", "restored": True}))
            wanted = running if choice == "fabric" else recorded
            for tenant in running.keys() | recorded.keys():
                ledger.note(tenant, *(frozenset(each.get(tenant, ())) for each in (running, wanted)))

            async def decided():
                if names := [each["tenant"] for each in (await api.read("/recovery"))["tenants"]]:
                    side = "fabric" if choice == "fabric" else "database"
                    ok(await api.post("/recovery", json={"side": side, "tenants": names}))
                ok(await api.post("/resume", json={}))

            await until_passes(decided, self._patience_s)
        # A tenant with no GPUs leaves no trace on the fabric, so it exists only if the database has it.
        living = recorded.keys() | {tenant for tenant, gpus in wanted.items() if gpus}
        ledger.deleted = (ledger.deleted | running.keys()) - living
        for tenant in running.keys() | recorded.keys():
            ledger.note(tenant, frozenset(wanted.get(tenant, ())))

    async def _force(self, api, running, recorded):
        """The tenants that the database lacks keep all that they have, and the others get the rest of theirs."""
        before = await fabric.fences(self._sim)
        for tenant, gpus in recorded.items():
            self.ledger.note(tenant, running.get(tenant, frozenset()), frozenset(gpus))

        async def resumed():
            return ok(await api.post("/resume", json={"force": True}))

        named = {each["tenant"] for each in (await until_passes(resumed, self._patience_s))["affected"]}
        lost = {key: gpus for key, gpus in before.items() if key[1] not in recorded}
        taken = set().union(*lost.values())
        rest = {key: gpus - taken for key, gpus in fabric.expected(self._sim.site, recorded).items() if gpus - taken}

        async def converged():
            assert {key: gpus for key, gpus in (await fabric.fences(self._sim)).items() if gpus} == lost | rest

        await until_passes(converged, self._patience_s)
        if unnamed := {key[1] for key in before | rest if before.get(key) != (lost | rest).get(key)} - named:
            self.ledger.findings.append(Finding("affected and not named", str(sorted(unnamed))))

    async def _empty(self):
        async with self.api() as api:
            for tenant, gpus in self.ledger.holdings().items():
                self.ledger.note(tenant, gpus, frozenset())

                async def deleted(tenant=tenant):
                    reply = await api.delete(f"/tenants/{tenant}", params={"force": True})
                    assert reply.is_success or reply.status_code == 404, reply.text

                await until_passes(deleted, self._patience_s)
                self.ledger.note(tenant, frozenset())
                self.ledger.deleted.add(tenant)
        await self._rest()
