"""Room for placement, the switch fabric, and its cabling."""

from datetime import datetime

from pydantic import Field

from fabricmgr.models.base import Output

WARNING_HEADER = "Fabricmgr-Warnings"  # on a topology file: a JSON list of sentences


class SegmentCapacity(Output):
    segment: int = Field(description="Trays that must share a rack.")
    largest: int = Field(description="The most GPUs that one request can get.")


class Capacity(Output):
    gpus_free: int = Field(description="On whole, healthy trays of racks that can be written to.")
    gpus_booked: int = Field(0, description="GPUs that nobody has now, though a reservation has booked them.")
    gpus_spare: int = Field(0, description="GPUs on hot spares, which no other figure here counts.")
    spare_trays: int = 0
    racks_short_of_spares: list[str] = []
    racks_free: int = Field(0, description="Racks with every tray healthy, and free unless it is a hot spare.")
    largest_in_racks: int = Field(0, description="The most whole racks that one request can get.")
    largest_in_one_rack: int = Field(0, description="The most GPUs that one request can get in one NVLink domain.")
    segments: list[SegmentCapacity]
    fragmentation: float = Field(description="The share of free trays in racks with no room for a segment of 16.")


class TrayMove(Output):
    tenant: str
    node: str
    rack: str
    spare: str
    spare_rack: str


class ConsolidationPlan(Output):
    racks: list[str] = Field(description="The racks that would be whole.")
    replacements: list[TrayMove]
    tenants: list[str] = Field(description="Those whose running trays would move to another NVLink domain.")


class Switch(Output):
    guid: str
    name: str
    tier: str = Field(description="leaf, spine or core.")
    group: str = Field(description="What schedulers are told: switches that serve the same nodes form one group.")
    ports: list[str] = Field(description="The GUIDs of the host ports cabled to it.")


class SwitchFabric(Output):
    subnet: str
    source: str = Field(description="ufm or ibnetdiscover.")
    changed_at: datetime
    links: int
    nodes: int = Field(description="How many of the site's nodes were found on it.")
    switches: list[Switch]


class CablingFault(Output):
    kind: str = Field(description="missing, unexpected, swapped or degraded.")
    line: int | None = Field(description="Of the plan.")
    detail: str


class CablingReport(Output):
    planned: int
    found: int
    faults: list[CablingFault] = Field(description="The first 50,000.")
    counts: dict[str, int] = Field(default={}, description="How many faults there are of each kind, listed or not.")
