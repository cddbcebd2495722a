"""A client whose tenant gets its trays only by short reservations, which the servers start and end by themselves."""

import asyncio
from collections import Counter

import httpx

from tests.chaos.clients import Client
from tests.chaos.ledger import Finding
from tests.support.api import gpus
from tests.support.reserving import soon

_SUCCEEDED = {"ended": {"allocate": 1, "release": 1}, "failed": {}}


class Booker(Client):
    async def run(self, stop):
        await self._create()
        while not stop.is_set():
            await self._reserve()
            await asyncio.sleep(0.2)

    async def _reserve(self):
        ledger, trays = self._ledger, self._free_trays()
        if not trays:
            return
        wanted = frozenset(gpu for rack in self._racks.values() for gpu in rack if gpu[0] in trays)
        ledger.note(self._tenant, frozenset(), wanted)
        # An end that has passed is a bad request, and the database may be away for long. So it is brought in later.
        body = {"tenant": self._tenant, "ends_at": soon(3600), "at_end": "release", **gpus(*trays)}
        key = {"Idempotency-Key": f"{self._rng.getrandbits(64):x}"}
        reply = await self._insist("POST", "/reservations", json=body, headers=key)
        if reply.is_success:
            await self._judge(await self._follow(f"/reservations/{reply.json()['id']}"), wanted)
        ledger.note(self._tenant, frozenset())

    def _free_trays(self):
        """The last free tray of a rack or two. Other clients may yet take it first, and the start then has to wait."""
        taken = {node for node, _ in self._ledger.spoken_for()} | self._ledger.set_aside
        racks = self._rng.sample(list(self._racks.values()), self._rng.choice([1, 2]))
        return [node for rack in racks for node in [node for node, _ in rack if node not in taken][-1:]]

    async def _follow(self, path):
        shortened, left_s = False, self._rng.uniform(0.5, 2)
        while (found := (await self._insist("GET", path)).json())["state"] in ("booked", "active"):
            if not shortened:
                # A busy server may get to the request only after that end has passed.
                shortened, left_s = await self._shorten(path, left_s), min(left_s + 0.5, 8)
            await asyncio.sleep(0.2)
        return found

    async def _shorten(self, path, left_s):
        try:
            url = f"{self._balancer.pick()}/api/v1{path}"
            return (await self._http.patch(url, json={"ends_at": soon(left_s)})).is_success
        except httpx.TransportError:
            return False

    async def _judge(self, reservation, wanted):
        ledger = self._ledger
        booked = frozenset((each["node"], index) for each in reservation["gpus"] for index in each["indices"])
        ledger.allow(self._tenant, booked)  # A spare may have stood in for a tray.
        reply = await self._insist("GET", "/operations", params={"tenant": self._tenant, "limit": 200})
        own = [each for each in reply.json()["items"] if each["actor"] == f"reservation {reservation['id']}"]
        for each in own:
            ledger.operations[each["id"]] = each["state"]
            if each["state"] not in ("succeeded", "rolled_back"):
                ledger.rolling_back[each["id"]] = self._tenant, frozenset(), wanted | booked
        if Counter(each["kind"] for each in own if each["state"] == "succeeded") != _SUCCEEDED[reservation["state"]]:
            ledger.findings.append(Finding("ran twice", f"reservation {reservation} had the operations {own}"))
        ledger.outcomes[f"reservation {reservation['state']}"] += 1
