"""Racks, subnets, GPUs, hosts and the audit."""

from collections.abc import Iterator

from fabricmgr.client.base import Connection, route
from fabricmgr.models.fleet import Audit, Gpu, Host, Rack, RackDetail, Subnet
from fabricmgr.models.hardware import TrayInventory


class Fleet(Connection):
    def racks(self) -> Iterator[Rack]:
        return self._list(Rack, "/racks")

    def rack(self, name: str) -> RackDetail:
        return self._get(RackDetail, route("racks", name))

    def subnets(self) -> Iterator[Subnet]:
        return self._list(Subnet, "/subnets")

    def gpus(
        self, *, rack: str | None = None, node: str | None = None, tenant: str | None = None, state: str | None = None
    ) -> Iterator[Gpu]:
        return self._list(Gpu, "/gpus", rack=rack, node=node, tenant=tenant, state=state)

    def hosts(self, *, tenant: str | None = None) -> Iterator[Host]:
        """The nodes without GPUs."""
        return self._list(Host, "/hosts", tenant=tenant)

    def inventory(self, *, rack: str | None = None, tenant: str | None = None) -> Iterator[TrayInventory]:
        return self._list(TrayInventory, "/inventory", rack=rack, tenant=tenant)

    def tray_inventory(self, node: str) -> TrayInventory:
        return self._get(TrayInventory, route("inventory", node))

    def audit(self, tenant: str | None = None) -> Audit:
        """Read the devices now, and judge whether tenants are isolated."""
        return self._get(Audit, "/audit", tenant=tenant)
