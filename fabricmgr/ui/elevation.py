"""A rack as it stands: its trays from the top down, each with its GPUs."""

from collections import defaultdict
from dataclasses import dataclass

from fabricmgr.api.call import Call
from fabricmgr.control.evidence import fleet
from fabricmgr.models.filters import GpuFilters
from fabricmgr.models.fleet import Gpu, RackDetail, Tray
from fabricmgr.store.paging import Paging

_EVERY_GPU = Paging(100_000)
_NVL72_TRAYS, _BELOW_SWITCHES = 18, 8


@dataclass(frozen=True, slots=True)
class Shelf:
    tray: Tray
    gpus: list[Gpu]
    above_switches: bool


@dataclass(frozen=True, slots=True)
class Elevation:
    rack: RackDetail
    shelves: list[Shelf]

    @property
    def gpus(self) -> list[Gpu]:
        return [gpu for shelf in self.shelves for gpu in shelf.gpus]


async def of(request: Call, name: str) -> Elevation:
    rack = await fleet.rack(request.plane.replica, name)
    gpus = defaultdict(list)
    for gpu in (await fleet.gpus(request.plane.replica, request.caller, _EVERY_GPU, GpuFilters(rack=rack.name))).items:
        gpus[gpu.node].append(gpu)
    trays = sorted(rack.nodes, key=lambda tray: (tray.chassis or 0, -(tray.tray or 0), tray.name))
    nvl72 = [tray.tray for tray in rack.nodes] == list(range(_NVL72_TRAYS))
    return Elevation(rack, [Shelf(tray, gpus[tray.name], nvl72 and tray.tray == _BELOW_SWITCHES) for tray in trays])
