"""Judge who can reach whom, where tenants have groups, hosts and storage. Nothing here comes from the product.

A tenant's entry in the ledger is a set of pairs. Each GPU is paired with its group, each host with "", and each of
`SETTINGS` that the tenant has with its value.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos import checker
from tests.chaos.ledger import Finding
from tests.support import fabric
from tests.support.offerings import STORAGE

SETTINGS = ("services", "service_level", "sharp")
USES_STORAGE = ("services", "storage")


def units(facts):
    """The GPUs, as (node, index), and the hosts, as (name, None)."""
    return {unit for unit, _ in facts if unit not in SETTINGS}


class Entry(NamedTuple):
    full: bool
    answerable: bool  # It was put there by a write of ours, within the settle time.


class Reach:
    def __init__(self, site, servers, ledger, settle_s):
        self.findings = []
        self.counts = Counter()
        self._ledger, self._settle_s, self._servers = ledger, settle_s, set(servers)
        nodes = [(rack["name"], node) for rack in site["racks"] for node in rack["nodes"]]
        self._rack_of = {node["name"]: rack for rack, node in nodes}
        self._port_of = {(node["name"], index): guid for _, node in nodes for index, [guid] in enumerate(node["hcas"])}
        self._port_of |= {(host["name"], None): host["ports"][0] for host in site["hosts"]}
        self._unit_of = {guid: unit for unit, guid in self._port_of.items()}
        self._sizes = Counter(node for node, _ in self._port_of)
        self._fences = defaultdict(dict)  # by device and number, each member's `Entry`
        self._reported = set()

    def play(self, writes):
        """Judge the state on each side of every write, since an owner can change between two of them."""
        for write in sorted((write for write in writes if write["applied_at"]), key=lambda each: each["applied_at"]):
            owners = self._owners(write["applied_at"])
            self._judge_state(owners, write)
            self._apply(write)
            self._judge_state(owners, write)
            if write["origin"] != "outside":
                self.counts[f"writes judged: {'storage' if write['target'] == STORAGE else write['call']}"] += 1
                if write["target"] == STORAGE:
                    self._judge_write_to_storage(write)
        return self

    def _owners(self, moment):
        """The tenant that surely had each GPU and host then."""
        possible = ((tenant, self._ledger.possible(tenant, moment)) for tenant in self._ledger.tenants())
        return {unit: tenant for tenant, each in possible for unit in set.intersection(*map(units, each))}

    def _apply(self, write):
        key, call = (write["device"], write["target"]), write["call"]
        members = write["members"] if isinstance(write["target"], str) else list(map(tuple, write["gpus"]))
        members = members[: len(members) // 2] if write["outcome"] == "partial" else members
        if call == "replace":  # a factory reset
            for other in [other for other in self._fences if other[0] == write["device"]]:
                del self._fences[other]
        elif call == "delete":
            self._fences.pop(key, None)
        elif call == "remove":
            self._fences[key] = {each: entry for each, entry in self._fences[key].items() if each not in members}
        elif call in ("create", "add"):
            answerable = checker.answers_for(write, self._settle_s)
            self._fences[key] |= {each: Entry(each not in write["limited"], answerable) for each in members}

    def _judge_state(self, owners, write):
        for (device, number), entries in self._fences.items():
            ours = {self._unit_of.get(each, each): entry for each, entry in entries.items() if entry.answerable}
            tenants = {owners[unit] for unit in ours.keys() & owners.keys()}
            # Two members can talk if either is a full one.
            if len(tenants) > 1 and any(entry.full and unit in owners for unit, entry in ours.items()):
                self._find("tenants reach each other", write, f"{sorted(tenants)}, through {number} on {device}")
            if number == STORAGE:
                for tenant in tenants:
                    if not self._ledger.ever_possible(tenant, USES_STORAGE, write["applied_at"]):
                        self._find("reaches storage unasked", write, f"{tenant} has a port in it")

    def _judge_write_to_storage(self, write):
        """As of when the write reached the device, however long it then took."""
        named = set(write["members"])
        if write["call"] not in ("add", "remove") or named & self._servers:
            self._find("storage altered", write, "only tenants' ports are ours to add or remove")
        possible = (self._ledger.possible(tenant, write["time"]) for tenant in self._ledger.tenants())
        shares = [[self._in_storage(facts) for facts in each] for each in possible]
        if write["call"] == "add" and (full := named - set(write["limited"])):
            self._find("storage altered", write, f"{sorted(full)} were made full members")
        if write["call"] == "add" and (unasked := named.difference(*(share for each in shares for share in each))):
            self._find("reaches storage unasked", write, f"nobody was to have {sorted(unasked)} there")
        if write["call"] == "remove" and (kept := named & set().union(*(set.intersection(*each) for each in shares))):
            self._find("cut off from storage", write, f"their tenant keeps {sorted(kept)}")

    def _in_storage(self, facts):
        """Only a node that is wholly one tenant's joins."""
        own = units(facts) if USES_STORAGE in facts else set()
        counts = Counter(node for node, _ in own)
        return {self._port_of[unit] for unit in own if counts[unit[0]] == self._sizes[unit[0]]}

    def _find(self, rule, write, detail):
        if (rule, detail) not in self._reported:
            self._reported.add((rule, detail))
            what = (
                f"write {write['seq']} at {write['time']:.3f}, {write['call']} on {write['device']} {write['target']}"
            )
            self.findings.append(Finding(rule, f"{what}: {detail}"))

    async def leftovers(self, api, sim):
        """All that is not yet as it should be at rest, when each tenant must reach exactly what it was promised."""
        promised, state = self._ledger.holdings(), await sim.state()
        found = checker.differences("acknowledged change lost", await _recorded(api), promised)
        found += checker.differences("devices differ", _fences(state), self._wanted(promised))
        owned = set().union(*map(units, promised.values()))
        states = {(gpu["node"], gpu["index"]): gpu["state"] for gpu in await api.items("/gpus", limit=1000)}
        states |= {(host["name"], None): host["state"] for host in await api.items("/hosts")}
        found += checker.differences("leaked", states, {u: "allocated" if u in owned else "free" for u in states})
        return found + await checker.unfinished(api, audit=not found)

    def astray(self, state):
        """Check the replay itself, which must end as the devices do."""
        real = [each["gpus"] for rack in state["racks"].values() for each in rack["partitions"]]
        real = {frozenset(map(tuple, each)) for each in real}
        real |= {frozenset(each["members"]) for each in state["subnets"]["compute"]["pkeys"].values()}
        wrong = real ^ {frozenset(each) for each in self._fences.values() if each}
        return [Finding("checker astray", str(sorted(each))) for each in wrong if each]

    def _wanted(self, promised):
        wanted = {STORAGE: dict.fromkeys(self._servers, ("full", False))}
        for tenant, facts in promised.items():
            groups, settings = defaultdict(list), dict(facts)
            for unit in sorted(unit for unit in units(facts) if unit[1] is not None):
                groups[self._rack_of[unit[0]], settings[unit]].append(unit)
            for (rack, _), gpus in groups.items():
                wanted[rack, tenant, gpus[0]] = gpus
            if len({rack for rack, _ in groups}) > 1 or any(index is None for _, index in units(facts)):
                members = {self._port_of[unit]: ("full", True) for unit in units(facts)}
                wanted[f"the PKey of {tenant}"] = [
                    (members, settings.get("service_level", 0), settings.get("sharp", True))
                ]
            wanted[STORAGE] |= dict.fromkeys(self._in_storage(facts), ("limited", False))
        return wanted


def _fences(state):
    found = {}
    for rack, each in ((rack, each) for rack, held in state["racks"].items() for each in held["partitions"]):
        gpus = sorted(map(tuple, each["gpus"]))
        found[rack, fabric.owner(each["name"]) or "", gpus[0] if gpus else ()] = gpus
    for number, pkey in state["subnets"]["compute"]["pkeys"].items():
        members = {guid: (flags["membership"], flags["index0"]) for guid, flags in pkey["members"].items()}
        if number == STORAGE:
            found[number] = members
        else:
            settings = members, pkey["qos"]["service_level"], pkey["sharp"]
            found.setdefault(f"the PKey of {fabric.owner(pkey['name'])}", []).append(settings)
    return found


async def _recorded(api):
    recorded = {}
    for tenant in await api.items("/tenants"):
        facts = {(host, None): "" for host in tenant["hosts"]}
        for group, nodes in [("", tenant["gpus"]), *tenant["groups"].items()]:
            facts |= {(each["node"], index): group for each in nodes for index in each["indices"]}
        facts |= ({"services": ",".join(tenant["services"])} if tenant["services"] else {}) | (tenant["qos"] or {})
        facts |= {} if tenant["sharp"] is None else {"sharp": tenant["sharp"]}
        recorded[tenant["name"]] = frozenset(facts.items())
    return recorded
