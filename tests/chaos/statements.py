"""Collect what the product says while the run goes on, and plant breaches that last long enough to contradict it."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import httpx

from fabricmgr_adapters.simulator import SimulatorError
from tests.support.api import ok
from tests.support.fabric import owner
from tests.support.parking import PREFIX as PARKED

STEADY = "steady"
PKEY = "0x6001"
PAUSE_S = 0.7


class Statement(NamedTuple):
    word: str  # isolated, verified or free
    about: object  # a tenant, a device, or a set of GPUs
    read_at: dict  # the readings that it cites, by device; None stands for every other device
    asked_at: float
    answered_at: float


def seconds(text):
    return datetime.fromisoformat(text).timestamp() if text else None


class Listener:
    """Asks any replica, over and over. What it hears is judged afterwards, against the replay of the writes."""

    def __init__(self, sim, ledger, http, balancer, timings):
        self.statements = []
        self.readings = defaultdict(set)  # by device, the times at which the product says that it read it
        self.planted = 0
        self._audited_at = 0
        # How long a reading can be on its way: the call, and a pause of the replica that is too short for a takeover.
        self.reading_s = timings["device_timeout_s"] + timings["lease_ttl_s"]
        self._sim, self._ledger, self._http, self._balancer = sim, ledger, http, balancer
        *_, self._home, self._idle = (node["name"] for node in sim.site["racks"][-1]["nodes"])

    async def settle_in(self):
        """The clients' tenants change too often for any breach to concern them for long, so this one never does."""
        ledger, gpus = self._ledger, frozenset((self._home, index) for index in range(4))
        ok(await self._http.post("/tenants", json={"name": STEADY}))
        ledger.note(STEADY, frozenset(), gpus)
        while True:
            body = (await self._http.allocate(STEADY, self._home)).json()
            if "state" in (operation := body.get("operation") or body):
                ledger.operations[operation["id"]] = operation["state"]
                if operation["state"] == "succeeded":
                    break
            await asyncio.sleep(0.2)
        ledger.note(STEADY, gpus)

    async def run(self, stop, *, plant):
        """It ends after `stop`, once a breach that it planted has been read or plainly never will be."""
        quiet = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._repeat(self._hear_status, quiet))
            tasks.create_task(self._repeat(self._hear_audit, quiet))
            while plant and not (stop.is_set() and self.planted):
                await self._plant(stop)
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), 5 * self.reading_s)
            await stop.wait()
            quiet.set()

    async def intrude(self, _):
        """A fault for the nemesis: put an idle GPU in the steady tenant's partition."""
        rack = self._sim.site["racks"][-1]["name"]
        partitions = await self._sim.partitions(rack)
        for partition in partitions:
            if owner(partition["name"]) == STEADY:
                with suppress(SimulatorError):  # The device refuses edits too.
                    for other in partitions:
                        if other["name"].startswith(PARKED) and [self._idle, 0] in other["gpus"]:
                            await self._sim.remove_gpus(rack, other["id"], [(self._idle, 0)])
                    await self._sim.add_gpus(rack, partition["id"], [(self._idle, 0)])
                    return rack
        return None

    async def _plant(self, stop):
        """Put a port of the steady tenant and one of an idle GPU in a foreign PKey, which we may only report."""
        subnet = self._sim.site["subnets"][0]["name"]
        await self._sim.create_pkey(subnet, PKEY, [(self._home, 3), (self._idle, 3)], name="theirs_for_long")
        due = time.time() + self.reading_s
        while not (stop.is_set() and self.planted) and time.time() < due + 15 * self.reading_s:
            await asyncio.sleep(0.2)
            if sum(at > due for at in self.readings[subnet]) >= 2 and self._audited_at > due:
                self.planted += 1
                break
        else:
            assert self.planted, f"{subnet} was not read for {15 * self.reading_s} s"
        with suppress(SimulatorError):  # A swap of both trays would have emptied it.
            await self._sim.delete_pkey(subnet, PKEY)

    async def _repeat(self, hear, quiet):
        while not quiet.is_set():
            with suppress(httpx.TransportError, httpx.HTTPStatusError):  # The server or its database is away.
                await hear()
            await asyncio.sleep(PAUSE_S)

    async def _get(self, path, **params):
        asked_at = time.time()
        reply = await self._http.get(f"{self._balancer.pick()}/api/v1{path}", params=params)
        return reply.raise_for_status().json(), (asked_at, time.time())

    async def _hear_status(self):
        read_at = {}
        for path in ("/racks", "/subnets"):
            page, times = await self._get(path)
            for device in page["items"]:
                read_at[device["name"]] = at = seconds(device["observed_at"]) or 0
                if device["status"] == "verified":
                    self.statements.append(Statement("verified", device["name"], {None: at}, *times))
        page, times = await self._get("/tenants")
        self.statements += [
            Statement("verified", tenant["name"], read_at, *times)
            for tenant in page["items"]
            if tenant["status"] == "verified"
        ]
        page, times = await self._get("/gpus", state="free")
        free = frozenset((gpu["node"], gpu["index"]) for gpu in page["items"])
        self.statements.append(Statement("free", free, read_at, *times))
        for device, at in read_at.items():
            self.readings[device].add(at)

    async def _hear_audit(self):
        audit, times = await self._get("/audit", tenant=STEADY)
        if audit["verdict"] == "isolated":
            self.statements.append(Statement("isolated", STEADY, {None: times[0]}, *times))
        self._audited_at = times[0]
