"""Reservations: trays booked for a tenant for a period."""

from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from fabricmgr.domain.reservations import AtEnd
from fabricmgr.models.base import Input, Moment, Name, Output
from fabricmgr.models.tenants import Amount, NodeGpus, Segment

_AT_END = "Whether the tenant keeps the trays when the reservation ends, or they are released."


class NewReservation(Amount):
    tenant: Name
    segment: Segment = None
    starts_at: Moment | None = Field(None, description="Now, if left out.")
    ends_at: Moment
    at_end: AtEnd = Field("keep", description=_AT_END)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.ways() != 1:
            raise ValueError("give one of `gpus`, `count` and `racks`")
        if any(each.group for each in self.gpus or ()):
            raise ValueError("a reservation has no groups: make them once it has started")
        if self.segment and not self.count:
            raise ValueError("`segment` goes with `count`")
        return self


class ReservationPatch(Input):
    starts_at: Moment | None = Field(None, description="Only before it has started.")
    ends_at: Moment | None = None
    at_end: AtEnd | None = Field(None, description=_AT_END)


class Reservation(Output):
    id: int = Field(description="0 in a dry run.")
    tenant: str
    tenant_id: int
    state: str = Field(description="booked, active, ended or failed.")
    gpus: list[NodeGpus]
    gpu_count: int
    racks: list[str]
    starts_at: datetime
    ends_at: datetime
    at_end: str = Field(description="keep or release.")
    started_at: datetime | None = Field(description="When its trays were allocated.")
    ended_at: datetime | None = Field(description="When it ended, was cancelled or failed.")
    waiting_for: str | None = Field(description="Why a start or an end that is due has not happened, or never did.")
    created_at: datetime
    etag: str
    warnings: list[str] = Field(default=[], description="Only in the answer to a change.")
