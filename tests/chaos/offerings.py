"""A run in which tenants have whole racks, groups, hosts, storage, QoS and SHARP, under all the usual faults."""

import asyncio
import math
import random
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial

from tests.chaos import checker
from tests.chaos.clients import MOST_GPUS, Client, Request
from tests.chaos.ledger import Ledger
from tests.chaos.nemesis import SUBNET, Nemesis
from tests.chaos.reach import SETTINGS, USES_STORAGE, Reach, units
from tests.chaos.run import TIMINGS, Balancer, Report, collect, keep_evidence, logged, until_enough
from tests.support.api import Api, ok
from tests.support.black_hole import BlackHole
from tests.support.offerings import STORAGE, members, with_offerings
from tests.support.processes import Process

CLIENTS = 6
KINDS = {"allocate": 25, "release": 20, "move": 15, "set": 15, "hosts": 10, "settings": 12, "delete": 3}
GROUPS = ("", "a", "b")


class Buyer(Client):
    """A client whose tenant has more than GPUs. `reach` says how the ledger holds that."""

    def __init__(self, name, rng, site, *scene, uses_storage):
        super().__init__(name, rng, site, *scene)
        self._hosts = [(host["name"], None) for host in site["hosts"]]
        self._uses_storage = uses_storage

    def _choose(self):
        rng, path, kind = self._rng, f"/tenants/{self._tenant}", self._weighted(KINDS)
        facts = dict(self._gpus)
        gpus = sorted(unit for unit in units(self._gpus) if unit not in self._hosts)

        def request(method, verb, after, body=None, **params):
            return Request(method, path + verb, frozenset(after.items()), body, params)

        if self._uses_storage and not facts:
            return request("PATCH", "", {"services": "storage"}, {"services": ["storage"]})
        if kind == "settings":
            return request("PATCH", "", *self._other_settings(facts))
        if kind == "hosts":
            host = rng.choice(self._hosts)
            verb, after = ("/release", _without(facts, [host])) if host in facts else ("/allocate", facts | {host: ""})
            return request("POST", verb, after, {"hosts": [host[0]]})
        if not gpus or (kind == "allocate" and len(gpus) < MOST_GPUS):
            more = dict.fromkeys(self._free(), rng.choice(GROUPS))
            return request("POST", "/allocate", facts | more, _body(more))
        if kind == "delete":
            return request("DELETE", "", {}, force=True)
        if kind == "move":
            moved = dict.fromkeys(self._some(gpus), rng.choice(GROUPS))
            return request("POST", "/allocate", facts | moved, _body(moved))
        if kind == "set":
            kept = {gpu: facts[gpu] for gpu in gpus} | {gpu: rng.choice(GROUPS) for gpu in self._some(gpus)}
            kept = _without(kept, self._some(gpus)) | dict.fromkeys(self._free(), rng.choice(GROUPS))
            hosts = [host for host in self._hosts if host in facts and rng.random() < 0.5]
            after = _without(facts, units(self._gpus)) | kept | dict.fromkeys(hosts, "")
            return request("PUT", "/gpus", after, _body(kept) | {"hosts": [name for name, _ in hosts]})
        fewer = self._some(gpus)
        return request("POST", "/release", _without(facts, fewer), _body(dict.fromkeys(fewer)))

    def _other_settings(self, facts):
        """Change one setting, and return the tenant's facts afterwards and the request's body."""
        choices = {"service_level": (None, 1, 2), "sharp": (None, True, False), "services": (None, "storage")}
        name = self._rng.choice(SETTINGS if self._uses_storage else SETTINGS[1:])
        value = self._rng.choice([each for each in choices[name] if each != facts.get(name)])
        body = {
            "services": {"services": [value] if value else []},
            "service_level": {"qos": value and {"service_level": value}},
            "sharp": {"sharp": value},
        }
        return _without(facts, [name]) | ({} if value is None else {name: value}), body[name]

    def _free(self):
        """Among the first that are free, so that what one tenant has just left is what the next one takes."""
        rng, taken = self._rng, units(self._ledger.spoken_for())
        racks = rng.sample(list(self._racks.values()), rng.choice([1, 1, 2]))
        return [gpu for rack in racks for gpu in self._some(([g for g in rack if g not in taken] or rack)[:12])]

    def _some(self, gpus):
        """Usually all that there is of one node, since only a whole node joins storage."""
        node, _ = self._rng.choice(gpus)
        chosen = [gpu for gpu in gpus if gpu[0] == node]
        return chosen if self._rng.random() < 0.8 else chosen[:2]

    async def _submit(self, request, form):
        """A change of settings answers with the tenant, so its operation is looked up."""
        if request.method != "PATCH":
            return await super()._submit(request, form)
        reply = await self._try(request.method, request.path, json=request.body)
        if reply is None:
            await asyncio.sleep(0.3)  # A dead server's last commit may still be on its way.
        return await self._unknown_operation(), reply.json().get("code") if reply else "no server or database"


class RackBuyer(Buyer):
    """A client that takes a whole rack and gives it back. Its site has the only rack that can be whole."""

    def _choose(self):
        path, facts = f"/tenants/{self._tenant}", frozenset({USES_STORAGE})
        if not self._gpus:
            return Request("PATCH", path, facts, {"services": ["storage"]})
        if units(self._gpus):
            return Request("POST", f"{path}/release", facts, {"racks": 1})
        group, (rack,) = self._rng.choice(GROUPS), self._racks.values()
        return Request("POST", f"{path}/allocate", facts | {(gpu, group) for gpu in rack}, {"racks": 1, "group": group})


def _without(facts, keys):
    return {key: value for key, value in facts.items() if key not in keys}


def _body(groups):
    indices = defaultdict(list)
    for (node, index), group in sorted(groups.items()):
        indices[node, group].append(index)
    return {
        "gpus": [
            {"node": node, "indices": each} | ({} if group is None else {"group": group})
            for (node, group), each in indices.items()
        ]
    }


def storage_edits(sim, site, servers):
    """The deck of what an operator does to the storage PKey by mistake. The servers are left alone."""
    ports = [guid for rack in site["racks"] for node in rack["nodes"] for (guid,) in node["hcas"]]

    async def edit(change, rng):
        if ours := sorted((await members(sim)).keys() - set(servers)):
            await change(rng.choice(ours), rng.choice(ports))
        return ours and STORAGE

    add, remove = (partial(call, SUBNET, STORAGE) for call in (sim.add_ports, sim.remove_ports))
    edits = {
        "port removed from storage": lambda member, _: remove(guids=[member]),
        "port made a full member of storage": lambda member, _: add(guids=[member], membership="full", index0=False),
        "any port added to storage": lambda _, other: add(guids=[other], membership="limited", index0=False),
    }
    return {f"edit: {name}": partial(edit, change) for name, change in edits.items()}


def _whole_racks(writes):
    return sum(write["call"] == "create" and len(write["gpus"]) == 72 for write in writes.values())


async def run(
    sim,
    database_url,
    folder,
    *,
    seed,
    operations,
    cluster=None,
    patch=None,
    patience_s=30,
    slowdown=1,
    limit_s=math.inf,
):
    """Go on until there have been that many operations and every fault has fired. With no `cluster`, none does."""
    ledger, writes, stop = Ledger(), {}, asyncio.Event()
    timings = {name: seconds * slowdown for name, seconds in TIMINGS.items()}
    site, servers = with_offerings(sim.site)
    whole, shared = site | {"racks": site["racks"][:1]}, site | {"racks": site["racks"][1:]}
    await sim.configure(SUBNET, ufm_version="6.24.0-1")
    await sim.create_pkey(SUBNET, STORAGE, guids=servers, name="storage", membership="full", index0=False)
    async with AsyncExitStack() as stack:
        proxy = await stack.enter_async_context(BlackHole(database_url))
        settings = timings | {"ufm_token": sim.token, "database_url": proxy.url()}
        replicas = [Process("serve", patch=patch, log=folder / f"replica-{name}.log", **settings) for name in "ab"]
        for replica in replicas:
            await stack.enter_async_context(replica)
        async with Api(replicas[0].url) as api:
            await api.set_up(site, tenants=("steady",))
            trays = [rack["nodes"][-1]["name"] for rack in shared["racks"]]  # so that none of those is ever whole
            ledger.note("steady", frozenset(((tray, index), "") for tray in trays for index in range(4)))
            ledger.operations[ok(await api.allocate("steady", *trays))["id"]] = "succeeded"
        balancer = Balancer(replicas)
        nemesis = Nemesis(seed, sim, cluster, balancer, timings, proxy)
        nemesis.add_deck(2, storage_edits(sim, site, servers))
        stack.callback(keep_evidence, folder, nemesis, writes)

        def awaited():
            return [*(nemesis.unfired() if cluster else ()), *(() if _whole_racks(writes) else ["a whole rack"])]

        async with asyncio.TaskGroup() as tasks:
            for number in range(CLIENTS + 1):
                rng, http = random.Random(f"{seed}/{number}"), await stack.enter_async_context(Api(replicas[0].url))
                kind, share = (Buyer, shared) if number < CLIENTS else (RackBuyer, whole)
                client = kind(f"t{number}", rng, share, http, balancer, ledger, uses_storage=number % 3)
                tasks.create_task(client.run(stop))
            if cluster:
                tasks.create_task(nemesis.run(stop))
            await until_enough(sim, ledger, writes, operations, awaited, limit_s)
            stop.set()

        api, reach = (
            await stack.enter_async_context(Api(replicas[0].url)),
            Reach(site, servers, ledger, timings["settle_s"]),
        )
        deadline = time.monotonic() + patience_s * slowdown
        while (findings := await reach.leftovers(api, sim)) and time.monotonic() < deadline:
            await asyncio.sleep(0.3)
        await collect(sim, writes)
        reach.play(writes.values())
        findings = findings or reach.astray(await sim.state())
        findings += await checker.forgotten(api, ledger)
        findings += logged(replicas)
        reach.counts["partitions of a whole rack"] = _whole_racks(writes)
        return Report(reach.findings + ledger.findings + findings, ledger, nemesis.fired, reach.counts)
