"""The hardware as last read, the audit of it, and the log of what happened to it."""

from datetime import datetime
from typing import Any

from pydantic import Field

from fabricmgr.domain.audit import Finding, Verdict
from fabricmgr.domain.inventory import Mode
from fabricmgr.models.base import Output
from fabricmgr.models.evidence import AuditedPort
from fabricmgr.models.tenants import STATUS


class DevicePartition(Output):
    id: int | str
    name: str | None
    tenant: str | None = Field(None, description="Null for a foreign partition.")
    size: int
    health: str = "healthy"
    multicast_limit: int = 0
    status: str | None = Field(None, description=f"{STATUS} Null for a foreign partition that does no harm.")


class Device(Output):
    name: str
    address: str | None
    mode: Mode
    state: str = Field(description="connecting, ready or unavailable.")
    error: str | None
    observed_at: datetime | None
    next_attempt_at: datetime | None
    version: str | None
    paused: str | None = Field(description="Why writes to it are paused.")
    warnings: list[str]
    polled: bool = Field(False, description="Its event stream is of no use, so it is polled. A warning says why.")
    status: str | None = Field(None, description=f"{STATUS} Null for an HGX group, which has no controller.")


class Subnet(Device):
    ports_total: int
    ports_down: int
    foreign_pkeys: list[DevicePartition]


class Rack(Device):
    domain_uuid: str | None
    identity_changed: bool = Field(description="Another controller answers at its address, and has not been trusted.")
    health: str | None
    cordon: str | None
    gpus_total: int
    gpus_free: int


class Tray(Output):
    name: str
    chassis: int | None
    tray: int | None
    health: str
    cordon: str | None


class ParkedTray(Output):
    node: str
    partition: int
    status: str = Field(description=f"{STATUS} Only `verified` says that it has NVLink.")
    error: str | None


class RackDetail(Rack):
    nodes: list[Tray]
    partitions: list[DevicePartition]
    parked: list[ParkedTray] = Field([], description="Free trays that have a partition of their own.")


class Gpu(Output):
    node: str
    index: int
    rack: str
    uid: str | None
    location: str | None
    hcas: list[str]
    ports_down: list[str]
    healthy: bool = Field(description="As last read, however long ago.")
    health: str = Field(description="`unknown` in place of `healthy` while its rack has no reading to rely on.")
    observed_at: datetime | None = Field(None, description="When its rack was last read.")
    tenant: str | None
    state: str = Field(description="free, allocated, held, external or unavailable.")
    obstacle: str | None = Field(
        None,
        description="Why a GPU that no tenant has cannot be given: foreign_partition, foreign_pkey, cordoned, "
        "unhealthy, flapping, spare, port_table_differs, port_unread, view_only, rack_down or paused.",
    )
    held_for: str | None = Field(description="The tenant whose change keeps a held GPU out of the pool.")
    awaiting_wipe: bool
    cordon: str | None
    parked: bool = Field(False, description="Its tray is free, and was read back in a partition of its own.")
    group: str | None = None


class Host(Output):
    """A node without GPUs."""

    name: str
    ports: list[str]
    service_ports: list[str]
    ports_down: list[str]
    tenant: str | None
    state: str = Field(description="free, allocated, held, external or unavailable.")
    obstacle: str | None = Field(None, description="foreign_pkey, port_unknown, port_table_differs or port_unread.")
    held_for: str | None = None
    awaiting_wipe: bool = False


class Audit(Output):
    verdict: Verdict
    findings: list[Finding]
    checked_at: datetime | None = Field(description="When the oldest of its readings was taken.")
    devices: list[str]
    ports: list[AuditedPort] = Field([], description="Each port's own table, where a witness was read for this audit.")
    unwitnessed: list[str] = Field([], description="Subnets with no witness, whose verdict rests on UFM's record.")


class Event(Output):
    id: int
    at: datetime
    type: str
    severity: str
    detail: str
    tenant: str | None
    tenant_id: int | None = Field(None, description="Tells apart tenants that had the same name.")
    device: str | None
    actor: str | None
    data: dict[str, Any]
