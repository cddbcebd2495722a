"""A run in which trays fail in crowds, and only the automation changes tenants.

Each round is a storm, under the usual faults: a monitor that has gone mad, or a rack whose every GPU fails. It lasts
until repairs have stopped. The devices are then judged, and an operator clears up and resumes.
"""

import asyncio
import itertools
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import httpx

from tests.chaos.ledger import Finding, Ledger
from tests.chaos.nemesis import Nemesis
from tests.chaos.run import TIMINGS, Balancer, Report, logged
from tests.support import fabric
from tests.support.api import Api, gpus, ok, until_passes
from tests.support.black_hole import BlackHole
from tests.support.processes import Process
from tests.support.repairing import automatic

LIMIT = 4
SPARES = 6  # in each rack: more than the limit, so that it is the limit that stops a storm
# Each tenant's trays, in both of the first two racks, and its grace. The last has not asked for repairs.
TENANTS = {"a": (range(1, 4), 0), "b": (range(4, 7), 1), "c": (range(7, 10), 0), "manual": (range(10, 12), None)}


class Weather(Nemesis):
    """Every fault but those that may mix tenants whatever we do: others' edits, and writes past the settle time."""

    def __init__(self, *scene):
        super().__init__(*scene)
        left_out = {*self._edits(), "write: late, past the settle time"}
        decks = ((pause, {name: deck[name] for name in deck if name not in left_out}) for pause, deck in self._decks)
        self._decks = [(pause, deck) for pause, deck in decks if deck]


async def run(sim, database_url, folder, *, seed, operations, cluster=None, patch=None, slowdown=1):
    """There is a round for each hundred `operations`. With no `cluster`, nothing fails but trays."""
    timings = {name: seconds * slowdown for name, seconds in TIMINGS.items()}
    async with AsyncExitStack() as stack:
        proxy = await stack.enter_async_context(BlackHole(database_url))
        settings = timings | {"database_url": proxy.url(), "ufm_token": sim.token, "steady_s": 0}
        replicas = [Process("serve", patch=patch, log=folder / f"replica-{name}.log", **settings) for name in "ab"]
        for replica in replicas:
            await stack.enter_async_context(replica)
        site = Site(sim, await stack.enter_async_context(Api(replicas[0].url)), Balancer(replicas), seed, 60 * slowdown)
        weather = Weather(seed, sim, cluster, site.balancer, timings, proxy)
        await site.set_up()
        storms = itertools.cycle((site.mad_monitor, site.failing_rack))
        for storm in itertools.islice(storms, max(1, operations // 100)):
            stop, before, since = asyncio.Event(), await fabric.fences(sim), await fabric.last_write(sim)
            async with asyncio.TaskGroup() as tasks:
                if cluster:
                    tasks.create_task(weather.run(stop))
                await storm()
                stop.set()
            weather.fired[f"storm: {storm.__name__.replace('_', ' ')}"] += 1
            await site.judge(before, since)
            if site.findings:
                break
        site.findings += [Finding("tenants mixed", str(each)) for each in await sim.violations("client")]
        site.findings += logged(replicas)
        return Report(site.findings, site.ledger, weather.fired, site.counts)


class Site:
    def __init__(self, sim, http, balancer, seed, patience_s):
        self.balancer, self.ledger, self.findings, self.counts = balancer, Ledger(), [], Counter()
        self._sim, self._http, self._rng, self._patience_s = sim, http, random.Random(seed), patience_s
        self._racks = [[node["name"] for node in rack["nodes"]] for rack in sim.site["racks"][:2]]
        self._reported, self._broken, self._replaced = set(), set(), 0

    async def set_up(self):
        await self._http.set_up(self._sim.site | {"spare_trays": SPARES, "repairs_per_hour": LIMIT}, TENANTS)
        for name, (trays, grace_s) in TENANTS.items():
            nodes = [rack[tray - 1] for rack in self._racks for tray in trays]
            await until_passes(lambda name=name, nodes=nodes: self._allocate(name, nodes))
            if grace_s is not None:
                await automatic(self._http, name, grace_s)

    async def _allocate(self, name, nodes):
        ok(await self._http.set(name, *nodes))

    async def mad_monitor(self):
        """It calls every tray that a tenant has unhealthy, over and over, so each spare too once it joins."""

        async def rave():
            held = [each["node"] for tenant in (await self._ask("GET", "/tenants"))["items"] for each in tenant["gpus"]]
            self._reported.update(held)
            for node in self._rng.sample(held, len(held)):
                await self._ask("POST", "/node-health", json={"node": node, "source": "mad", "healthy": False})

        await self._until_halted(rave)

    async def failing_rack(self):
        """Every GPU of a rack fails. Its free trays come back first, which is the worst order."""
        rack = self._rng.choice(self._racks)
        held = {each["node"] for tenant in (await self._ask("GET", "/tenants"))["items"] for each in tenant["gpus"]}
        self._broken.update(rack)
        await self._set_health(rack, "no_nvlink")
        await asyncio.sleep(self._rng.uniform(0.5, 2))
        await self._until_halted(lambda: self._set_health(set(rack) - held, "healthy"))

    async def _set_health(self, nodes, health):
        for node in nodes:
            await asyncio.gather(*(self._sim.set_gpu_health(node, index, health) for index in range(4)))

    async def _until_halted(self, meanwhile):
        """Or until too many spares have joined, which `judge` then finds."""
        deadline = time.monotonic() + self._patience_s
        while time.monotonic() < deadline:
            await meanwhile()
            found = await self._ask("GET", "/repairs")
            if (
                found["status"]["halted"]
                or sum(bool(each["spare"]) for each in found["items"]) > self._replaced + LIMIT
            ):
                return
            await asyncio.sleep(0.3)
        self.findings.append(Finding("repairs never stopped", str(found["status"])))

    async def _ask(self, method, path, **options):
        while True:
            with suppress(httpx.TransportError):
                reply = await self._http.request(method, f"{self.balancer.pick()}/api/v1{path}", **options)
                if reply.status_code != 503 and reply.json().get("code") != "collision":
                    return ok(reply)
            await asyncio.sleep(0.1)

    async def judge(self, before, since):
        """Wait for rest, compare the devices with how they were, and clear up."""
        self._http.base_url = f"{self.balancer.pick()}/api/v1"
        try:
            await until_passes(self._at_rest, self._patience_s)
        except AssertionError as error:
            self.findings.append(Finding("did not come to rest", str(error)[:1000]))
        now, racks = await fabric.fences(self._sim), {rack["name"] for rack in self._sim.site["racks"]}
        taken = {
            (fabric.owner(write["name"]), gpu[0])
            for write in await self._sim.writes(since=since)
            if write["device"] in racks and write["call"] == "remove" and write["applied_at"]
            for gpu in write["gpus"]
            if tuple(gpu) in before.get((write["device"], fabric.owner(write["name"])), ())
        }
        taken |= {(key[1], node) for key in before for node, _ in before[key] - now.get(key, set())}
        self.counts["trays taken"] += len(taken)
        if len(taken) > LIMIT or any(tenant == "manual" for tenant, _ in taken):
            self.findings.append(Finding("too many trays taken", str(sorted(taken))))
        if (sizes := _sizes(now)) != _sizes(before):
            self.findings.append(Finding("tray not made good", f"{sizes}, from {_sizes(before)}"))
        await self._judge_records()
        await self._clear_up()

    async def _at_rest(self):
        api = self._http
        assert [each for each in await api.items("/repairs", open=True) if each["state"] != "waiting"] == []
        assert [each for each in await api.items("/operations") if not each["ended_at"]] == []
        assert await api.items("/gpus", state="held") == []
        await fabric.assert_true_to_database(api, self._sim)

    async def _judge_records(self):
        made = [each for each in await self._http.items("/operations") if each["actor"].startswith("repair ")]
        self.ledger.operations = {each["id"]: each["state"] for each in made}
        self.ledger.outcomes = Counter(each["state"] for each in made)
        self.ledger.forms = Counter(f"{each['kind']}, by a repair" for each in made)
        steps = Counter((each["actor"], each["kind"]) for each in made if each["state"] == "succeeded")
        self.findings += [Finding("ran twice", str(step)) for step, times in steps.items() if times > 1]
        replaced = sum(times for (_, kind), times in steps.items() if kind == "allocate")
        if replaced > self._replaced + LIMIT:
            self.findings.append(Finding("too many trays taken", f"{replaced - self._replaced} spares joined"))
        self._replaced = replaced

    async def _clear_up(self):
        api = self._http
        await self._set_health(self._broken, "healthy")
        for node in self._reported:
            await self._ask("POST", "/node-health", json={"node": node, "source": "mad", "healthy": True})
        self._reported, self._broken = set(), set()

        async def all_well():
            assert await api.items("/node-health", troubled=True) == await api.items("/repairs", open=True) == []

        await until_passes(all_well, self._patience_s)
        await self._ask("POST", "/uncordon", json=gpus(*itertools.chain(*self._racks)))
        await self._ask("POST", "/repairs/resume")


def _sizes(fences):
    return {key: len(members) for key, members in fences.items()}
