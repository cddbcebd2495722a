"""Nodes' health, and the repairs of tenants' failed trays."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from fabricmgr.domain.health import READINGS
from fabricmgr.models.base import HostName, Input, Name, Output, Page, Text


class HealthReport(Input):
    """What one source says of one node. It stands until the same source says otherwise."""

    node: HostName
    source: Annotated[Name, AfterValidator(str.lower)] = Field(description="Who says so, such as `dcgm`.")
    healthy: StrictBool
    reason: Text | None = None

    @model_validator(mode="after")
    def _is_no_reading(self) -> Self:
        if self.source in READINGS:
            raise ValueError(f"the source `{self.source}` is read from the devices: give your own, such as `dcgm`")
        return self


class NodeFailure(Output):
    """A spell in which one source called a node unhealthy."""

    id: int
    node: str
    rack: str
    source: str = Field(description="controller, ports, alertmanager, tenant, or a monitor's own name.")
    reason: str
    indices: list[int] | None = Field(None, description="The GPUs at fault. Null if it is the whole tray.")
    started_at: datetime
    ended_at: datetime | None


class NodeHealth(Output):
    node: str
    rack: str
    healthy: bool | None = Field(description="False while any source says so. Else null if its rack cannot be read.")
    flapping: bool = Field(description="It has failed too often of late, and is not sold until it has been steady.")
    steady_at: datetime | None = Field(description="When a flapping node is sold again, unless it fails before.")
    spare: bool = Field(description="Whether it is a hot spare.")
    sources: list[NodeFailure] = Field(description="Those that call it unhealthy now.")
    history: list[NodeFailure] = Field(description="Its last ten failures that have ended, newest first.")
    observed_at: datetime | None = Field(description="When its rack was last read.")

    @property
    def word(self) -> str:
        if self.healthy is False:
            return "unhealthy"
        return "flapping" if self.flapping else "healthy" if self.healthy else "unverified"


class AlertsTaken(Output):
    unhealthy: list[str] = Field(description="The nodes of the alerts that fire.")
    resolved: list[str]
    ignored: list[str] = Field(description="The alerts that name no node of the site.")


class Repair(Output):
    """A failed tray of one tenant, and what was done about it."""

    id: int
    tenant: str
    tenant_id: int
    node: str = Field(description="The failed tray.")
    indices: list[int] = Field(description="The tenant's GPUs on it.")
    rack: str
    source: str
    reason: str
    state: str = Field(description="waiting, joining, retiring (the spare has joined), done or cancelled.")
    waiting_code: str | None = Field(description="manual, no_spare, halted, cordoned, grace, or a refusal's code.")
    waiting_for: str | None
    spare: str | None = Field(description="The tray that took its place.")
    automatic: bool = Field(description="Whether an automatic repair has begun.")
    created_at: datetime
    spare_joined_at: datetime | None
    leaves_at: datetime | None = Field(description="When the grace ends.")
    ended_at: datetime | None


class RepairStatus(Output):
    halted: str | None = Field(description="Why automatic repairs wait for a person: limit or recovery.")
    repairs_per_hour: int
    repairs_this_hour: int = Field(description="Begun in the last hour, and since repairs were last resumed.")


class Repairs(Page[Repair]):
    status: RepairStatus | None = Field(None, description="Null for a tenant.")


def told(repair: Repair) -> str:
    """Say where a repair stands, in words that its tenant may read."""
    if repair.state in ("waiting", "joining"):
        return f"{repair.node} has failed, and waits to be replaced."
    if repair.state == "retiring":
        return f"{repair.spare} has joined in place of {repair.node}, which has failed and will leave."
    if repair.state == "cancelled":
        return f"{repair.node} had failed, and stays."
    return f"{repair.node} had failed, and has left." + (f" {repair.spare} took its place." if repair.spare else "")
