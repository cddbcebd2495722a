"""Acting on a tenant's topology whenever it changes."""

import time
from collections.abc import Callable, Iterable
from itertools import chain

from fabricmgr.cli import output
from fabricmgr.client import Client
from fabricmgr.client.topology import TopologyFile
from fabricmgr.topology.graph import read_graph
from fabricmgr.topology.view import Topology

RESYNC_S = 30  # nodes join a cluster, and people edit it, without the topology changing


class Follower:
    """Runs `act` on each new topology, and on an unchanged one now and then. A warning that it yields is said once."""

    def __init__(self, client: Client, tenant: str | None, act: Callable[[Topology], Iterable[str]]) -> None:
        self._client, self._tenant, self._act = client, tenant, act
        self._done: TopologyFile | None = None
        self._due = 0.0
        self._said: set[str] = set()

    def step(self) -> None:
        latest = self._client.topology(self._tenant, "graph", held=self._done)
        if latest == self._done and time.monotonic() < self._due:
            return
        self._done, standing = None, set()  # A pass that fails has done a part, even if the topology changes back.
        for warning in chain(latest.warnings, self._act(read_graph(latest.text))):
            if warning not in self._said:
                output.warn(warning)
            self._said.add(warning)
            standing.add(warning)
        self._done, self._due, self._said = latest, time.monotonic() + RESYNC_S, standing
