"""Incidents, and a tenant's report for a past period."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import Field

from fabricmgr.models.base import Output
from fabricmgr.models.evidence import IsolationReport
from fabricmgr.models.filters import check_period
from fabricmgr.models.tenants import NodeGpus

ENDINGS = {
    "repair": "repaired by fabricmgr",
    "operation": "put right by an operation",
    "cleared": "gone at a later reading",
    "reading": "verified again",
    "device_removed": "its device left the site",
}


def ending(ended_by: str | None) -> str:
    """How an incident ended, in words."""
    return ENDINGS.get(ended_by, ended_by) if ended_by else "still open"


class Incident(Output):
    """A breach, or a stretch in which tenants were unverified. A tenant's copy has its own members and times."""

    id: int
    code: str = Field(description="A finding's code, or `unwatched` if no server was watching the device.")
    severity: str = Field(description="breach or unverified.")
    device: str
    detail: str
    tenants: list[str] = Field(description="Everyone who was exposed at any time while it was open.")
    tenant_ids: list[int]
    members: list[str] = Field(description="GPUs' locations or ports' GUIDs. Empty if the whole device is concerned.")
    gpus: list[str] = Field(description="The GPUs of those members, such as n1:0, where the site has them.")
    last_clean_at: datetime | None = Field(description="It began after this reading. Null if none is known.")
    seen_at: datetime
    ended_at: datetime | None = Field(description="When a reading showed that it was over.")
    ended_by: str | None = Field(description=f"{', '.join(ENDINGS)}, or null while it is open.")


@dataclass(frozen=True, slots=True)
class IncidentFilters:
    tenant: str | None = None
    tenant_id: int | None = None
    device: str | None = None
    severity: str | None = None
    open: bool | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __post_init__(self) -> None:
        check_period(self.since, self.until)


class Holding(Output):
    """GPUs and hosts that came together and left together. Its times are cut to the report's period."""

    since: datetime
    until: datetime
    gpu_count: int
    gpus: list[NodeGpus]
    hosts: list[str]


class UnverifiedPeriod(Output):
    since: datetime
    until: datetime
    code: str = Field(description="An incident's code, `before_breach`, `before_records` or `history_lost`.")
    device: str | None = Field(description="Null if it concerns every device.")
    detail: str


class PeriodReport(IsolationReport):
    """No device is read for it, so `devices` and `findings` are empty. `gpu_count` is the most held at once."""

    since: datetime
    until: datetime
    deleted_at: datetime | None
    holdings: list[Holding]
    incidents: list[Incident]
    unverified_periods: list[UnverifiedPeriod]
