"""What a customer or an auditor is handed: the isolation report, and usage."""

from datetime import datetime

from pydantic import Field

from fabricmgr.domain.audit import Finding, Verdict
from fabricmgr.domain.inventory import DeviceKind
from fabricmgr.models.base import Output


class ReportedMember(Output):
    gpu: str = Field(description="Such as n1:0.")
    uid: str | None
    member: str = Field(description="What the device calls it: a GPU's location, or a port's GUID.")
    present: bool = Field(description="Whether the reading shows it in the tenant's partition.")


class ReportedDevice(Output):
    device: str
    kind: DeviceKind
    read_at: datetime | None = Field(description="Null if it could not be read.")
    partition: int | str | None = Field(description="Null where the tenant needs none.")
    members: list[ReportedMember]
    strangers: int = Field(description="Members of the partition that are not the tenant's.")
    shared_pkeys: list[str] = Field(description="The site's shared PKeys that hold any of its ports.")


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


class TenantUsage(Output):
    tenant: str
    tenant_id: int
    deleted: bool
    gpu_seconds: float
    gpu_hours: float
    peak_gpus: int


class Usage(Output):
    since: datetime
    until: datetime
    tenants: list[TenantUsage]
