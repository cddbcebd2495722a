"""What the clients were told: which GPUs each tenant had, or might have had, at every moment."""

import bisect
import math
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class Finding(NamedTuple):
    rule: str
    detail: str


@dataclass
class Swap:
    """A tray that got new ports, and the time for which the site document still had its old ones."""

    node: str
    old: list
    new: list
    at: float
    mended_at: float = math.inf


class Ledger:
    def __init__(self):
        self.operations = {}  # the last state that a client saw, by id
        self.rolling_back = {}  # by id, the tenant and its GPUs before and after, if the answer came first
        self.outcomes = Counter()
        self.forms = Counter()
        self.findings = []
        self.deleted = set()
        self.swaps = []
        self.set_aside = set()  # the nodes that an operator is working on
        self._times = defaultdict(list)
        self._possible = defaultdict(list)

    def note(self, tenant, *possible):
        """From now on the tenant has one of these sets of GPUs: two while a request is open, otherwise one."""
        self._times[tenant].append(time.time())
        self._possible[tenant].append(possible)

    def allow(self, tenant, gpus):
        """Add to the tenant's latest note a set of GPUs that the server chose, and that we learnt of afterwards."""
        self._possible[tenant][-1] += (gpus,)

    def swapped(self, old, new, moment):
        self.swaps.append(Swap(old["name"], old["hcas"], new["hcas"], moment))
        return self.swaps[-1]

    @contextmanager
    def missing_from_site(self, node):
        """Nothing can be said of a node that the site lacks, so that time counts as a swap of no ports."""
        self.swaps.append(swap := Swap(node, [], [], time.time()))
        yield
        swap.mended_at = time.time()

    def in_doubt(self, guid, moment):
        """Whether a port had been swapped out by then, or was new and not yet in the site document."""
        return any(
            ([guid] in swap.old and moment >= swap.at) or ([guid] in swap.new and moment <= swap.mended_at)
            for swap in self.swaps
        )

    def possible(self, tenant, moment):
        position = bisect.bisect(self._times.get(tenant, []), moment)
        return self._possible[tenant][position - 1] if position else (frozenset(),)

    def tenants(self):
        return self._possible.keys()

    def kept(self, tenant, since, until):
        """The GPUs that a tenant surely had for all of that time."""
        first, last = (bisect.bisect(self._times.get(tenant, []), moment) for moment in (since, until))
        notes = self._possible[tenant][first - 1 : last] if first else [(frozenset(),)]
        return frozenset.intersection(*(gpus for possible in notes for gpus in possible))

    def ever_possible(self, tenant, gpu, until):
        """Whether a tenant had had a GPU, or had asked for it, by then."""
        notes = self._possible.get(tenant, [])[: bisect.bisect(self._times.get(tenant, []), until)]
        return any(gpu in gpus for possible in notes for gpus in possible)

    def possible_since(self, moment):
        """Every set of GPUs that each tenant's devices may have shown since then, unfinished rollbacks included."""
        found = defaultdict(set)
        for tenant, notes in self._possible.items():
            found[tenant].update(*notes[max(bisect.bisect(self._times[tenant], moment) - 1, 0) :])
        for tenant, *possible in self.rolling_back.values():
            found[tenant].update(possible)
        return found

    def holdings(self):
        return {tenant: notes[-1][0] for tenant, notes in self._possible.items() if tenant not in self.deleted}

    def spoken_for(self):
        living = (notes[-1] for tenant, notes in self._possible.items() if tenant not in self.deleted)
        return set().union(*(gpus for possible in living for gpus in possible))
