"""Maintenance windows, and the notices that tenants read."""

from datetime import datetime
from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from fabricmgr.models.base import Input, Moment, Name, Output, Text
from fabricmgr.models.maintenance import Reason
from fabricmgr.models.tenants import NodeGpus, Selector

WindowState: TypeAlias = Literal["scheduled", "active", "ended", "cancelled"]
LIVE: tuple[WindowState, ...] = ("scheduled", "active")


class NewWindow(Input):
    racks: list[Name] = Field(default=[], max_length=10_000)
    gpus: list[Selector] = Field(default=[], max_length=10_000, description="A node without `indices` is the tray.")
    device: Name | None = Field(None, description="A rack's controller, or a subnet's manager.")
    starts_at: Moment | None = Field(None, description="Now, if left out.")
    ends_at: Moment
    reason: Reason = Field(description="For operators. No tenant sees it.")
    notice: Text | None = Field(None, description="For the tenants affected: what to expect, and what to do.")
    pause: bool | None = Field(
        None, description="Whether writes to the devices concerned stop meanwhile. By default, only for a `device`."
    )

    @model_validator(mode="after")
    def _names_one_kind(self) -> Self:
        if bool(self.racks or self.gpus) == bool(self.device):
            raise ValueError("give `racks` or `gpus`, or else `device`")
        return self


class WindowTarget(Output):
    node: str
    indices: list[int] | None = Field(None, description="None for the whole tray.")


class Window(Output):
    id: int = Field(description="0 in a dry run.")
    state: str = Field(description="scheduled, active, ended or cancelled.")
    racks: list[str]
    gpus: list[WindowTarget]
    device: str | None
    starts_at: datetime
    ends_at: datetime
    reason: str
    notice: str | None
    pause: bool
    tenants: list[str] = Field(description="Those that it affects now, and that have notice. Empty once it is over.")
    started_at: datetime | None = Field(description="When its cordons and pauses were set.")
    ended_at: datetime | None
    created_at: datetime
    created_by: str


class Notice(Output):
    """Every field is written for the tenant."""

    kind: str = Field(description="maintenance, failed_tray, repair or reservation_ending.")
    id: int = Field(description="Of the window, the repair or the reservation.")
    text: str
    gpus: list[NodeGpus] = Field(description="The tenant's own that it concerns.")
    starts_at: datetime | None
    ends_at: datetime | None
