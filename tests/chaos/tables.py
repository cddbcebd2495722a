"""Judge a run on real OpenSM from the ports' own tables, as smpquery reads them. It uses none of the product."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import httpx

from tests.chaos.ledger import Finding

DEFAULT_LIMITED = "0x7fff"
SPARE_LIMITED = "0x00ff"  # The agent lends it for a sweep. Limited members cannot reach each other through it.
PAUSE_S = 0.3
SWEEP_S = 1
ENOUGH_KEYS = 300


class TableWatcher:
    """Reads every port over and over, and compares each reading with what the clients had been told meanwhile."""

    def __init__(self, sim, ledger):
        self.findings = []
        self.counts = Counter()
        self._sim, self._ledger = sim, ledger
        nodes = [(rack["name"], node) for rack in sim.site["racks"] for node in rack["nodes"]]
        self._rack_of = {node["name"]: rack for rack, node in nodes}
        self._port_of = {(node["name"], index): guid for _, node in nodes for index, [guid] in enumerate(node["hcas"])}
        self._excused = {}  # For each port that a fault has upset, the time from which a right table ends its excuse.

    async def run(self, stop, http, balancer):
        while not stop.is_set():
            await self._forget_ended_rollbacks(http, balancer)
            began, tables = time.time(), await self._read()
            wrong = list(self._judge(tables, began))
            self.findings += [finding for port, finding in wrong if port not in self._excused]
            right = tables.keys() - {port for port, _ in wrong}
            judged = tables.keys() - self._excused.keys()
            self.counts["tables judged"] += len(judged)
            self.counts["tables with a tenant's key"] += sum(len(tables[port]) > 1 for port in judged)
            self.counts["tables wrong after a fault"] += len((tables.keys() - right) & self._excused.keys())
            self._excused = {port: at for port, at in self._excused.items() if port not in right or began < at}
            await asyncio.sleep(PAUSE_S)

    @contextmanager
    def upsetting(self, ports=None):
        """Excuse these ports, or all, until each is first seen right after the block."""
        ports = ports or self._port_of.values()
        self._excused |= dict.fromkeys(ports, math.inf)
        yield
        self._excused |= dict.fromkeys(ports, time.time() + SWEEP_S)

    @property
    def has_seen_enough(self):
        """A slow machine reads fewer tables for each operation, so the run goes on until this is so."""
        return self.counts["tables with a tenant's key"] >= ENOUGH_KEYS

    @property
    def excuses_none(self):
        return not self._excused

    async def leftovers(self):
        """At rest every port answers, and each tenant that spans racks has one key of its own, on exactly its ports."""
        tables = await self._read()
        wanted, owners = {port: [DEFAULT_LIMITED] for port in self._port_of.values()}, {}
        for tenant, gpus in self._ledger.holdings().items():
            if ports := self._keyed_ports(gpus):
                key = (tables.get(min(ports)) or [None])[0]
                sound = key and int(key, 16) in range(0x8001, 0xFFFF) and owners.setdefault(key, tenant) == tenant
                wanted |= {port: [key if sound else f"a key of {tenant}'s own", DEFAULT_LIMITED] for port in ports}
        return [
            Finding("tables differ", f"{port} holds {tables.get(port)}, and should hold {table}")
            for port, table in wanted.items()
            if tables.get(port) != table
        ]

    async def _forget_ended_rollbacks(self, http, balancer):
        """Once an operation says that it has rolled back, the tables must say so too."""
        for key in list(self._ledger.rolling_back):
            with suppress(httpx.TransportError):
                if (await http.get(f"{balancer.pick()}/api/v1/operations/{key}")).json().get("state") == "rolled_back":
                    del self._ledger.rolling_back[key]

    async def _read(self):
        tables = await self._sim.tables(list(self._port_of.values()))
        return {port: table for port, table in tables.items() if table is not None}

    def _judge(self, tables, began):
        may, must = defaultdict(set), {}
        for tenant, holdings in self._ledger.possible_since(began).items():
            each = [self._keyed_ports(gpus) for gpus in holdings]
            must |= dict.fromkeys(set.intersection(*each), tenant)
            for port in set.union(*each):
                may[port].add(tenant)
        keys = {port: set(table) - {DEFAULT_LIMITED, SPARE_LIMITED} for port, table in tables.items()}
        owners = defaultdict(set)
        for port in must.keys() & keys.keys() - self._excused.keys():
            for key in keys[port]:
                owners[key].add(must[port])
        for port, held in keys.items():
            if "0xffff" in held:
                rule = "default PKey open"
            elif len(held) > 1 or any(owners[key] - may[port] for key in held if may[port]):
                rule = "tenants mixed"
            elif held and not may[port]:
                rule = "key left behind"
            elif port in must and not held:
                rule = "key lost"
            else:
                continue
            yield port, Finding(rule, f"at {began:.3f}, {port} of {sorted(may[port])} holds {tables[port]}")

    def _keyed_ports(self, gpus):
        spans = len({self._rack_of[node] for node, _ in gpus}) > 1
        return {self._port_of[gpu] for gpu in gpus} if spans else set()
