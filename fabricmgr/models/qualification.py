"""What `fabricmgr qualify` found. It holds no credential and no tenant's name."""

from datetime import datetime
from typing import Literal, TypeAlias

from pydantic import Field

from fabricmgr.domain.inventory import DeviceKind
from fabricmgr.models.base import Output

Verdict: TypeAlias = Literal["confirmed", "contradicted", "not_tried"]
Measure: TypeAlias = Literal["read", "write", "write_shows", "gpus_free", "tables_follow"]
Outcome: TypeAlias = Literal["passed", "failed", "incomplete", "not_restored"]


class Assumption(Output):
    id: str
    claim: str
    needed: bool = Field(description="False where fabricmgr works either way.")
    verdict: Verdict
    detail: str


class Variant(Output):
    """One of the ways in which devices differ, all of which fabricmgr accepts."""

    id: str
    value: str | None = Field(description="Null if there was no chance to see it.")
    detail: str


class Timing(Output):
    measure: Measure
    samples: int
    median_s: float
    longest_s: float


class DeviceReport(Output):
    name: str
    kind: DeviceKind
    version: str | None
    stopped: str | None = Field(description="Why its trials did not run to their end.")
    assumptions: list[Assumption]
    variants: list[Variant]
    timings: list[Timing]


class Advice(Output):
    setting: str
    current_s: float
    at_least_s: int
    why: str


class Qualification(Output):
    outcome: Outcome
    fabricmgr_version: str
    started_at: datetime
    nodes: list[str]
    devices: list[DeviceReport]
    advice: list[Advice]
    left: list[str] = Field(description="What could not be put back.")
    remarks: list[str] = Field(description="What others changed meanwhile, and was left as they made it.")
