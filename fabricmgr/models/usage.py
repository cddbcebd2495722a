"""What stands behind a bill: its sums over a label, and its deductions."""

from datetime import datetime

from pydantic import Field

from fabricmgr.models.base import Output

AVAILABILITY = "The healthy share of the GPU-hours, from 0 to 1."
MONTH = "Such as 2026-03, in UTC. Null unless `monthly` was asked for."


class LabelUsage(Output):
    """The sum over the tenants that have one value of a label."""

    value: str | None = Field(description="Null for the tenants that lack the label.")
    month: str | None = Field(description=MONTH)
    tenants: list[str]
    gpu_hours: float
    healthy_gpu_hours: float
    availability: float = Field(description=AVAILABILITY)


class Deduction(Output):
    """A stretch in which some of a tenant's GPUs were of no use to it. No two cover the same GPU at once."""

    id: int
    tenant: str
    tenant_id: int
    node: str
    indices: list[int] = Field(description="The tenant's GPUs on it.")
    kind: str = Field(
        description="`failed` comes off `healthy_gpu_hours`. `replaced` is a tray whose spare has joined, and is in"
        " neither that nor `gpu_hours`."
    )
    since: datetime = Field(description="Cut to the period, as `until` is.")
    until: datetime
    gpu_hours: float
    failure_id: int = Field(description="Of `GET /node-health/history`.")
    source: str | None = Field(description="Who reported that failure. Null for a tenant, as `reason` is.")
    reason: str | None
