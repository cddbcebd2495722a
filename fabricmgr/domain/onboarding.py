"""Work out which host sits in which tray, and which ports are its own, from a sheet and from UFM's descriptions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fabricmgr.domain.devices import PortReading
from fabricmgr.domain.sheets import Column, Row, parse_guid, read_sheet
from fabricmgr.domain.sorting import natural_order

TRAY_GPUS = 4
HGX_GPUS = 8

_GPU_COLUMNS = [f"gpu{index}" for index in range(HGX_GPUS + 1)]  # the last is there to catch a count from 1
_COLUMNS = (
    Column("rack", ("rack name", "rack id")),
    Column("host", ("host name", "node", "node name", "server")),
    Column("tray", ("tray index", "tray number", "tray no", "compute tray"), required=False),
    Column("chassis", ("chassis id", "cabinet"), required=False),
    *(
        Column(name, (f"{name} guid", f"{name} guids", f"{name} ports", f"hca{name[3:]}", f"guid{name[3:]}"), False)
        for name in _GPU_COLUMNS
    ),
)


class Unclear(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Seat:
    """One row of the sheet."""

    row: Row
    chassis: int | None
    tray: int | None
    hcas: list[list[str]]  # empty if the sheet leaves them to UFM


def read_seats(text: str) -> list[Seat]:
    """Raises `SheetError`."""
    return [Seat(row, _number(row, "chassis"), _number(row, "tray"), _hcas(row)) for row in read_sheet(text, _COLUMNS)]


def _number(row: Row, column: str) -> int | None:
    return row.integer(column) if row[column] else None


def _hcas(row: Row) -> list[list[str]]:
    filled = [name for name in _GPU_COLUMNS if row[name]]
    if gap := next((name for name in _GPU_COLUMNS[: len(filled)] if not row[name]), None):
        raise row.error(gap, "is empty, and a later GPU's is not. GPUs count from 0: give all of them, or none")
    return [_guids(row, name) for name in filled]


def _guids(row: Row, column: str) -> list[str]:
    try:
        return [parse_guid(each.strip()) for each in re.split(r"[;/|]|,? (?=0[xX])|,(?=0[xX])", row[column])]
    except ValueError as problem:
        raise row.error(column, str(problem)) from None


class Hosts:
    """Each subnet's ports, by the host name in their descriptions. A host can call itself anything: these are hints."""

    def __init__(self, subnets: Iterable[Sequence[PortReading]]) -> None:
        self._ports: dict[str, dict[int, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
        for subnet, ports in enumerate(subnets):
            for port in ports:
                host, _, adapter = port.description.strip().partition(" ")
                self._ports[_short(host)][subnet].append((adapter, port.guid))

    def hcas(self, host: str, gpus: int) -> list[list[str]]:
        """Its adapters in their natural order, dealt out to the GPUs in turn."""
        if _short(host) not in self._ports:
            raise Unclear("UFM lists no port under its name")
        hcas: list[list[str]] = [[] for _ in range(gpus)]
        for ports in self._ports[_short(host)].values():
            if len({adapter for adapter, _ in ports}) < len(ports):
                raise Unclear("several ports have the same description, so another host may be using its name")
            if len(ports) % gpus:
                raise Unclear(f"UFM lists {len(ports)} ports under its name, which do not divide among {gpus} GPUs")
            for turn, (_, guid) in enumerate(sorted(ports, key=lambda port: natural_order(port[0]))):
                hcas[turn % gpus].append(guid)
        return hcas


def _short(host: str) -> str:
    return host.lower().partition(".")[0]
