"""Room for placement, topology for schedulers, and cabling."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import httpx

from fabricmgr.client.base import Connection, route
from fabricmgr.client.errors import Unreachable
from fabricmgr.models.topology import WARNING_HEADER, CablingReport, Capacity, ConsolidationPlan, SwitchFabric


class _Versioned(NamedTuple):
    text: str
    etag: str


class TopologyFile(_Versioned):
    """A file's text and ETag, which unpack as a pair, and what the server said of it."""

    warnings: Sequence[str] = ()


class Topology(Connection):
    def capacity(self, at: datetime | None = None, until: datetime | None = None) -> Capacity:
        """What could be sold from `at`, or now, to `until`, or for ever."""
        return self._get(Capacity, "/capacity", at=at, until=until)

    def capacity_plan(self, racks: int) -> ConsolidationPlan:
        """The fewest tray replacements that would leave this many racks whole."""
        return self._get(ConsolidationPlan, "/capacity/plan", racks=racks)

    def topology(
        self,
        tenant: str | None,
        format: str = "graph",
        *,
        slurm_version: str | None = None,
        block_sizes: str | None = None,
        namespace: str | None = None,
        node: str | None = None,
        held: TopologyFile | None = None,
    ) -> TopologyFile:
        """A tenant's topology or, for None, the site's. An earlier answer given as `held` comes back if still true."""
        response = self.request(
            "GET",
            "/topology" if tenant is None else route("tenants", tenant, "topology"),
            params={
                "format": format,
                "slurm_version": slurm_version,
                "block_sizes": block_sizes,
                "namespace": namespace,
                "node": node,
            },
            headers={"If-None-Match": held.etag if held else None},
        )
        file = held if held and response.status_code == 304 else TopologyFile(response.text, self._etag(response))
        file.warnings = json.loads(response.headers.get(WARNING_HEADER, "[]"))
        return file

    def switches(self, subnet: str) -> SwitchFabric:
        return self._get(SwitchFabric, route("subnets", subnet, "switches"))

    def upload_ibnetdiscover(self, subnet: str, output: bytes) -> SwitchFabric:
        return self._call(SwitchFabric, "PUT", route("subnets", subnet, "ibnetdiscover"), body=output)

    def cabling(self, subnet: str) -> str:
        """The links as they are, as a plan in CSV."""
        return self.request("GET", route("subnets", subnet, "cabling")).text

    def check_cabling(self, subnet: str, plan: bytes) -> CablingReport:
        return self._call(CablingReport, "POST", route("subnets", subnet, "cabling", "check"), body=plan)

    def _etag(self, response: httpx.Response) -> str:
        """Return the reply's ETag, or raise: a proxy's page has none, and must never replace a scheduler's file."""
        if not (etag := response.headers.get("etag")) or "html" in response.headers.get("content-type", ""):
            raise Unreachable(f"The reply from {self.url} is not a topology. Check FABRICMGR_URL, and any proxy.")
        return str(etag)
