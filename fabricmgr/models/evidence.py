"""What a customer or an auditor is handed: the isolation report, and usage."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from fabricmgr.domain.audit import Finding, Verdict
from fabricmgr.domain.inventory import DeviceKind
from fabricmgr.models.base import Output
from fabricmgr.models.usage import AVAILABILITY, MONTH, LabelUsage


class SeenTable(Output):
    state: Literal["read", "down", "silent", "absent"] = Field(
        description="`down` has no link, `silent` has one but gave no table, and `absent` was not found on the fabric."
    )
    pkeys: list[str] = Field(description="As smpquery prints them, index 0 first: 0x8101 is 0x101 as a full member.")
    switch_pkeys: list[str] | None = Field(description="Its switch port's copy, where that differs.")
    other_pkeys: int = Field(description="How many keys are left out, since they are not the tenant's to know.")
    read_at: datetime

    def __str__(self) -> str:
        unread = {"down": "not read: link down", "silent": "not read: no answer", "absent": "not read: not found"}
        words = [" ".join(self.pkeys) or unread.get(self.state, "")]
        words += [f"at its switch {' '.join(self.switch_pkeys)}"] if self.switch_pkeys else []
        words += [f"{self.other_pkeys} more, not the tenant's"] if self.other_pkeys else []
        return "; ".join(filter(None, words)) or "empty"


class AuditedPort(Output):
    device: str
    port: str
    gpu: str
    tenant: str | None
    table: SeenTable


class ReportedMember(Output):
    gpu: str = Field(description="Such as n1:0. A host's port, or a service port, has its node's name.")
    uid: str | None
    member: str = Field(description="What the device calls it: a GPU's location, or a port's GUID.")
    present: bool = Field(description="Whether the reading shows it in the tenant's partition.")
    on_fabric: bool = Field(True, description="False for a port of the site document that the fabric does not have.")
    table: SeenTable | None = Field(None, description="A port's own PKey table, if a witness was read.")


class ReportedDevice(Output):
    """One of the tenant's partitions. A device is listed again for each group and service that it has."""

    device: str
    kind: DeviceKind
    read_at: datetime | None = Field(description="Null if it could not be read.")
    partition: int | str | None = Field(description="Null where the tenant needs none.")
    members: list[ReportedMember]
    strangers: int = Field(description="Members of the partition that are not the tenant's.")
    shared_pkeys: list[str] = Field(description="The site's shared PKeys that hold any of its ports.")
    rests_on: Literal["record", "tables"] = Field(
        "record", description="The device's own account, or the ports' tables as a witness reads them."
    )
    group: str | None = None
    service: str | None = None


class IsolationReport(Output):
    tenant: str
    tenant_id: int
    verdict: Verdict
    created_at: datetime
    requested_by: str
    gpu_count: int
    devices: list[ReportedDevice]
    findings: list[Finding]
    limits: list[str] = Field(description="What the verdict does not cover.")
    hosts: list[str] = []


class TenantUsage(Output):
    tenant: str
    tenant_id: int
    deleted: bool
    gpu_seconds: float
    gpu_hours: float = Field(description="A failed tray and its spare count as one.")
    peak_gpus: int
    healthy_gpu_seconds: float = 0
    healthy_gpu_hours: float = Field(0, description="Those in which the GPU's tray had not failed.")
    availability: float = Field(1, description=AVAILABILITY)
    labels: dict[str, str] = Field({}, description="As the tenant has them now, or had when it was deleted.")
    month: str | None = Field(None, description=MONTH)


class Usage(Output):
    since: datetime
    until: datetime
    tenants: list[TenantUsage]
    by: str | None = Field(None, description="The label that `sums` are over.")
    sums: list[LabelUsage] = []
    warnings: list[str] = []
