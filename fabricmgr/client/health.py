"""Nodes' health, and repairs."""

from collections.abc import Iterator

from fabricmgr.client.base import Connection, checked
from fabricmgr.models.health import HealthReport, NodeFailure, NodeHealth, Repair, Repairs, RepairStatus


class Health(Connection):
    def node_health(
        self, *, node: str | None = None, rack: str | None = None, troubled: bool | None = None
    ) -> Iterator[NodeHealth]:
        """With `troubled`, only the nodes that are unhealthy or flap."""
        return self._list(NodeHealth, "/node-health", node=node, rack=rack, troubled=troubled)

    def node_failures(self, node: str | None = None) -> Iterator[NodeFailure]:
        """Every failure, newest first."""
        return self._list(NodeFailure, "/node-health/history", node=node)

    def report_health(self, node: str, *, source: str, healthy: bool, reason: str | None = None) -> NodeHealth:
        """A report stands until the same source says otherwise."""
        body = checked(HealthReport, node=node, source=source, healthy=healthy, reason=reason)
        return self._call(NodeHealth, "POST", "/node-health", body=body)

    def repairs(
        self, *, tenant: str | None = None, node: str | None = None, open: bool | None = None
    ) -> Iterator[Repair]:
        return self._list(Repair, "/repairs", tenant=tenant, node=node, open=open)

    def repair_status(self) -> RepairStatus | None:
        """Whether automatic repairs have stopped. A tenant is not told."""
        return self._get(Repairs, "/repairs", limit=1).status

    def resume_repairs(self) -> RepairStatus:
        return self._call(RepairStatus, "POST", "/repairs/resume")
