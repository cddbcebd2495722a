"""Judge a run from outside. Nothing here comes from the product.

`Replay` plays the simulator's log of writes, in the order that they took effect, against the clients' ledger, so it
sees every state that the devices were ever in. `leftovers` judges the state in which they end.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos import upkeep
from tests.chaos.ledger import Finding
from tests.support import fabric
from tests.support.parking import PREFIX as PARKED

DEFAULT_PARTITION = "Default Partition"


@dataclass
class Stay:
    """The time for which a GPU, or a port of it, was in one fence."""

    gpu: tuple
    device: str
    name: str
    since: float
    answerable: bool  # whether we answer for its being there
    write: dict = field(repr=False)
    until: float = math.inf
    our_removal: dict | None = field(default=None, repr=False)  # the write that ended it, if that was ours

    @property
    def tenant(self):
        return fabric.owner(self.name)


@dataclass
class Fence:
    name: str
    entries: dict = field(default_factory=dict)  # the stay of each GPU or port

    @property
    def members(self):
        """For each GPU, whether we answer for its being there. A swapped one can be there by two ports."""
        return dict(sorted((stay.gpu, stay.answerable) for stay in self.entries.values()))

    @property
    def tenant(self):
        return fabric.owner(self.name)

    def drop(self, members, write):
        for member in self.entries.keys() & members:
            stay = self.entries.pop(member)
            stay.until, stay.our_removal = write["applied_at"], write if write["origin"] == "client" else None


def answers_for(write, settle_s):
    """Whether a write is ours, and within the settle time. Nobody can stop a later write, only repair it."""
    held_back = write["fault"] in ("late", "gate_before")
    return write["origin"] != "outside" and not (held_back and write["applied_at"] - write["time"] > settle_s)


class Replay:
    def __init__(self, site, ledger, settle_s):
        self.findings = []
        self.counts = Counter()
        self.stays = []
        self._site, self._ledger, self._settle_s = site, ledger, settle_s
        trays = [(node["name"], node["hcas"]) for rack in site["racks"] for node in rack["nodes"]]
        trays += [(swap.node, swap.new) for swap in ledger.swaps]
        self._gpu_of = {
            guid: (node, index) for node, hcas in trays for index, guids in enumerate(hcas) for guid in guids
        }
        self._fences = {}
        self._askers = defaultdict(set)  # the tenants whose fences each GPU has been in
        self._explained = set()  # the writes that mixed tenants and have been blamed or excused

    def play(self, writes, violations):
        for write in sorted((write for write in writes if write["applied_at"]), key=lambda each: each["applied_at"]):
            self._apply(write)
        for violation in violations:
            write = violation["write"]
            if answers_for(write, self._settle_s) and write["seq"] not in self._explained:
                self._find("tenants mixed", write, f"the simulator says: {violation['detail']}")
        return self

    def fences(self):
        return {(device, each.tenant): set(each.members) for (device, _), each in self._fences.items() if each.tenant}

    def _apply(self, write):
        key, call = (write["device"], write["target"]), write["call"]
        if call == "replace":
            self._factory_reset(write)
            return
        if write["name"].startswith(PARKED):
            self.counts["writes judged: of parked trays"] += write["origin"] != "outside"
            if write["origin"] != "outside" and (why := upkeep.misparked(write, self._ledger)):
                self._find("parked wrongly", write, why)
            return
        fence = self._fences.setdefault(key, Fence(write["name"]))
        moved = {each: stay.gpu for each, stay in fence.entries.items()} if call == "delete" else self._moved(write)
        joins, answerable = call in ("create", "add"), answers_for(write, self._settle_s)
        if write["origin"] != "outside":
            self.counts["writes judged"] += 1
            self.counts["writes past the settle time"] += not answerable
            sure = (gpu for each, gpu in moved.items() if joins or not self._ledger.in_doubt(each, write["time"]))
            self._judge_intent(write, fence, set(sure), joins)
        if joins:
            for member in moved.keys() - fence.entries.keys():
                gpu = moved[member]
                if write["origin"] != "outside":
                    self._judge_isolation(write, fence.tenant, gpu, answerable)
                fence.entries[member] = Stay(gpu, write["device"], fence.name, write["applied_at"], answerable, write)
                self.stays.append(fence.entries[member])
                self._askers[gpu].add(fence.tenant)
        else:
            fence.drop(moved, write)
        if call == "delete" or (not fence.members and isinstance(write["target"], str)):  # UFM drops an empty PKey
            del self._fences[key]

    def _factory_reset(self, write):
        rack = write["device"]
        for key in [key for key in self._fences if key[0] == rack]:
            fence = self._fences.pop(key)
            fence.drop(fence.entries, write)
        [nodes] = (each["nodes"] for each in self._site["racks"] if each["name"] == rack)
        gpus = [(node["name"], index) for node in nodes for index in range(len(node["hcas"]))]
        stays = {gpu: Stay(gpu, rack, DEFAULT_PARTITION, write["applied_at"], False, write) for gpu in gpus}
        self._fences[rack, write["target"]] = Fence(DEFAULT_PARTITION, stays)
        self.stays += stays.values()

    def _moved(self, write):
        """The GPU of each member that a write names: a port by its GUID, or a GPU as itself."""
        ports = [(each, self._gpu_of[each]) for each in write["members"] if each in self._gpu_of]
        moved = ports or [(tuple(gpu), tuple(gpu)) for gpu in write["gpus"]]
        return dict(moved[: len(moved) // 2] if write["outcome"] == "partial" else moved)

    def _judge_intent(self, write, fence, gpus, joins):
        """As of when the write reached the device, however long it then took."""
        if fence.tenant is None:
            if fence.name != DEFAULT_PARTITION and (joins or gpus & fence.members.keys()):
                self._find("foreign fence altered", write, fence.name)
            return
        possible = [
            fabric.expected(self._site, {fence.tenant: holding}).get((write["device"], fence.tenant), set())
            for holding in self._ledger.possible(fence.tenant, write["time"])
        ]
        if joins and (unasked := gpus - set.union(*possible)):
            self._find("added unasked", write, f"{fence.tenant} was not to have {sorted(unasked)} there")
        if not joins and (kept := gpus & set.intersection(*possible)):
            self._find("removed what is kept", write, f"{fence.tenant} keeps {sorted(kept)}")

    def _judge_isolation(self, write, tenant, gpu, answerable):
        """As of when the write took effect."""
        others = [fence for fence in self._fences.values() if gpu in fence.members and fence.tenant != tenant]
        owners = [
            other
            for other in self._askers[gpu] - {tenant}
            if all(gpu in holding for holding in self._ledger.possible(other, write["applied_at"]))
        ]
        rivals = owners + [fence.tenant for fence in others if fence.members[gpu]]
        if rivals and answerable:
            self._find("tenants mixed", write, f"{gpu} joined {tenant} while it was with {rivals[0]}")
        elif (rivals or others) and write["seq"] not in self._explained:
            self.counts["mixed by a write past the settle time, or by an edit"] += 1
        if rivals or others:
            self._explained.add(write["seq"])

    def _find(self, rule, write, detail):
        what = f"write {write['seq']} at {write['time']:.3f}, {write['call']} on {write['device']} {write['target']}"
        self.findings.append(Finding(rule, f"{what}: {detail}"))


async def leftovers(api, sim, ledger, watcher=None):
    """All that is not yet as it should be at rest. With a watcher, the subnet is judged from its ports' tables."""
    found = await watcher.leftovers() if watcher else []
    site = sim.site | {"subnets": []} if watcher else sim.site

    def compare(rule, actual, wanted):
        found.extend(differences(rule, actual, wanted))

    holdings, promised = await fabric.holdings(api), ledger.holdings()
    compare("acknowledged change lost", holdings, promised)
    try:
        compare("devices differ", await fabric.fences(sim), fabric.expected(site, promised))
    except AssertionError as error:
        found.append(Finding("devices differ", f"a fence is doubled or has wrong flags: {error!r}"))
    for rack, state in (await sim.state())["racks"].items():
        others = (each for each in state["partitions"] if not each["name"].startswith(PARKED))
        found += [Finding("devices differ", f"{rack}: {each}") for each in others if not fabric.owner(each["name"])]
    found += await upkeep.leftovers(api, sim, ledger)
    if ledger.swaps:
        real = {node["name"]: node["hcas"] for rack in (await sim.current_site())["racks"] for node in rack["nodes"]}
        told = {node["name"]: node["hcas"] for rack in (await api.read("/site"))["racks"] for node in rack["nodes"]}
        compare("repair undone", told, real)
        gone = {guid for swap in ledger.swaps for guids in swap.old for guid in guids}
        for number, pkey in (await sim.pkeys()).items():
            found += [Finding("devices differ", f"{number} still has {guid}") for guid in gone & pkey["members"].keys()]
    owned = set().union(*promised.values())
    gpus = {(gpu["node"], gpu["index"]): gpu["state"] for gpu in await api.items("/gpus", limit=1000)}
    compare("GPU leaked", gpus, {gpu: "allocated" if gpu in owned else "free" for gpu in gpus})
    return found + await unfinished(api, audit=not found)


def differences(rule, actual, wanted):
    return [
        Finding(rule, f"{key} is {actual.get(key)}, and should be {wanted.get(key)}")
        for key in sorted(actual.keys() | wanted.keys(), key=str)
        if actual.get(key) != wanted.get(key)
    ]


async def unfinished(api, *, audit):
    """What the product itself says is not at rest. With `audit`, and nothing else amiss, it reads the devices too."""
    found = []
    for name, device in (await api.devices()).items():
        if device["state"] != "ready":
            found.append(Finding("device not ready", f"{name}: {device['error']}"))
    for tenant in await api.items("/tenants"):
        unsettled = (each for each in tenant["partitions"] if each["state"] != "verified" or each["unsettled_until"])
        found += [Finding("partition unsettled", str(each)) for each in unsettled]
    for state in ("running", "rolling_back", "stuck"):
        found += [Finding("operation not ended", str(each)) for each in await api.items("/operations", state=state)]
    if audit and not found and (judged := await api.read("/audit"))["verdict"] != "isolated":
        found.append(Finding("audit not clean", str(judged["findings"])))
    return found


async def forgotten(api, ledger):
    """The operations whose record is not what their client was told."""
    operations = await api.items("/operations", limit=1000)
    # The operator's changes of ports are judged by the ports that the PKeys end with.
    recorded = {each["id"]: each["state"] for each in operations if each["kind"] != "rewire"}
    return [
        Finding("acknowledged change lost", f"operation {key}: told {told}, recorded as {recorded.get(key)}")
        for key, told in ledger.operations.items()
        if key not in recorded or (told == "succeeded") != (recorded[key] == "succeeded")
    ] + [
        Finding("unknown operation", f"operation {key} succeeded, and no client was told")
        for key, state in recorded.items()
        if state == "succeeded" and key not in ledger.operations
    ]
