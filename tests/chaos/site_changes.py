"""An operator who swaps trays and changes the site document while the clients work."""

import asyncio
import copy
import time

import httpx

from tests.chaos.ledger import Finding
from tests.support.api import gpus, ok, until_passes

RESERVED = 3
"""The last nodes of the last rack are kept from the clients: one for the operator, and two for the listener."""
PATIENCE_S = 120


def for_clients(site):
    *others, last = site["racks"]
    return site | {"racks": [*others, last | {"nodes": last["nodes"][:-RESERVED]}]}


class Operator:
    """Each of its faults returns where it struck, as those of the nemesis do."""

    def __init__(self, sim, ledger, http, balancer):
        self._sim, self._ledger, self._http, self._balancer = sim, ledger, http, balancer
        self._own = sim.site["racks"][-1]["nodes"][-RESERVED]["name"]
        self._trays = [node["name"] for rack in for_clients(sim.site)["racks"] for node in rack["nodes"]]
        self._old_files_taken = []

    def deck(self):
        return {
            "tray: swapped under a tenant": self.swap_in_use,
            "tray: swapped while free, then an old site file": self._swap_free,
            "site: a cordoned node renamed": self._rename,
            "site: a node removed and added": self._remove,
            "site: the range of PKeys changed": self._change_range,
        }

    def findings(self, diary):
        """An old file may be taken only while UFM lists neither set of ports, as when the tray has been pulled."""
        pulls = [each for each in diary if each["fault"] == "hardware: tray pulled"]
        return [
            Finding("repair undone", f"a file with the old ports of {node} was taken at {until:.3f}")
            for node, since, until in self._old_files_taken
            if not any(each["where"] == node and each["from"] < until and since < each["until"] for each in pulls)
        ]

    async def swap_in_use(self, rng):
        used = sorted({node for node, _ in self._ledger.spoken_for()}.intersection(self._trays))
        return used and await self._swap(rng.choice(used), rng, then_old_file=False)

    async def _swap_free(self, rng):
        free = sorted(set(self._trays) - {node for node, _ in self._ledger.spoken_for()})
        return free and await self._swap(rng.choice(free), rng, then_old_file=True)

    async def _swap(self, node, rng, *, then_old_file):
        self._ledger.set_aside.add(node)
        old, at = _node(await self._sim.current_site(), node), time.time()
        new = await self._sim.swap_tray(node)
        swap = self._ledger.swapped(old, new, at)
        await asyncio.sleep(rng.uniform(0, 1))
        await self.set_node(new)
        swap.mended_at = time.time()
        if then_old_file:
            site = await self._insist("GET", "/site")
            _node(site, node).update(old)
            since, reply = time.time(), await self._send("PUT", "/site", json=site)
            if reply and reply.is_success:
                self._old_files_taken.append((node, since, time.time()))
            await self.set_node(new)
        self._ledger.set_aside.remove(node)
        return node

    async def set_node(self, node):
        async def taken():
            result = await self._insist("PUT", f"/nodes/{node['name']}", json=node)
            assert all(each["state"] == "succeeded" for each in result["operations"])

        await until_passes(taken, PATIENCE_S)

    async def _rename(self, _):
        own, other = self._own, f"{self._own}-renamed"
        await self._insist("POST", "/cordon", json=gpus(own) | {"reason": "chaos"})
        with self._ledger.missing_from_site(own):
            site = await self._edit(lambda site: _node(site, own).update(name=other))
            if other not in (each["node"] for each in (await self._insist("GET", "/maintenance"))["cordons"]):
                self._ledger.findings.append(Finding("cordon lost", f"as {own} became {other}"))
            await self._insist("PUT", "/site", json=site)
        await self._insist("POST", "/uncordon", json=gpus(own))
        return own

    async def _remove(self, _):
        with self._ledger.missing_from_site(self._own):
            site = await self._edit(lambda site: site["racks"][-1]["nodes"].pop(-RESERVED))
            await self._insist("PUT", "/site", json=site)
        return self._own

    async def _change_range(self, rng):
        def change(site):
            site["subnets"][0]["pkey_range"][1] = hex(rng.randrange(0x1000, 0x2000))

        return (await self._edit(change))["subnets"][0]["name"]

    async def _edit(self, change):
        """Apply the site with a change, and return it as it was."""
        before = await self._insist("GET", "/site")
        change(after := copy.deepcopy(before))
        await self._insist("PUT", "/site", json=after)
        return before

    async def _insist(self, method, path, **options):
        async def answered():
            reply = await self._send(method, path, **options)
            assert reply, "no server"
            return ok(reply)

        return await until_passes(answered, PATIENCE_S)

    async def _send(self, method, path, **options):
        try:
            reply = await self._http.request(method, f"{self._balancer.pick()}/api/v1{path}", **options)
        except httpx.TransportError:
            return None
        if reply.status_code in (400, 500):
            self._ledger.findings.append(Finding("bad answer", f"{method} {path}: {reply.text}"))
        return reply


def _node(site, name):
    return next(node for rack in site["racks"] for node in rack["nodes"] if node["name"] == name)
