"""Each tray as a repair ticket needs it: where it is, what is in it, what it is cabled to, and how it has failed."""

from datetime import datetime

from pydantic import Field

from fabricmgr.models.base import Output
from fabricmgr.models.health import NodeFailure


class CabledPort(Output):
    guid: str
    up: bool | None
    subnet: str | None = None
    switch: str | None = Field(None, description="Where its cable led when it was last up.")
    switch_guid: str | None = None
    switch_port: str | None = Field(None, description="As printed on the case if that is known, else its number.")


class TrayGpu(Output):
    index: int
    uid: str | None
    location: str | None = Field(description="chassis.slot.host.gpu")
    health: str = Field(description="As last read.")
    tenant: str | None
    tenant_id: int | None
    ports: list[CabledPort]


class TrayInventory(Output):
    node: str
    rack: str
    domain_uuid: str | None = Field(description="Of its rack's NVLink domain.")
    chassis: int | None
    chassis_serial: str | None = Field(description="Of the chassis that it sits in, and not of the tray itself.")
    slot: int | None = Field(description="Its place in the chassis, from 1, counting switch trays too.")
    tray: int | None = Field(description="Its index among the compute trays, from 0.")
    healthy: bool | None = Field(description="False while any source says so. Else null if its rack cannot be read.")
    in_use: bool = Field(description="Whether a tenant has any of its GPUs.")
    gpu_count: int
    gpus: list[TrayGpu]
    observed_at: datetime | None = Field(description="When its rack was last read.")
    added_at: datetime | None = Field(None, description="When it joined the site. Null if that was not recorded.")
    controller_version: str | None = None
    service_ports: list[CabledPort] = []
    failure_count: int | None = Field(None, description="Ever, under this name.")
    failures: list[NodeFailure] = Field([], description="Those that stand, then the last ten that have ended.")

    @property
    def tenants(self) -> list[str]:
        return list(dict.fromkeys(gpu.tenant for gpu in self.gpus if gpu.tenant))

    @property
    def word(self) -> str:
        return {True: "healthy", False: "unhealthy", None: "unverified"}[self.healthy]
