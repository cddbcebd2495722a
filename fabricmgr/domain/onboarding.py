"""Work out which host sits in which tray, from a sheet that gives either tray numbers or the hosts' GPU UIDs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fabricmgr.domain import gpu_uids
from fabricmgr.domain.adapters import Hosts as Hosts
from fabricmgr.domain.adapters import Unclear as Unclear
from fabricmgr.domain.devices import GpuReading, RackSurvey
from fabricmgr.domain.errors import some
from fabricmgr.domain.gpu_uids import HostGpus
from fabricmgr.domain.sheets import Column, Row, parse_guid, read_sheet, whole_number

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
    *gpu_uids.UID_COLUMNS,
    gpu_uids.BUS_COLUMN,
    Column("gpus", ("gpu count", "number of gpus"), required=False),  # 0 marks a host without GPUs
    Column("host ports", ("host guids",), required=False),
    Column("service ports", ("service guids", "storage ports", "storage guids"), required=False),
)
_COLUMNS_WITH_UIDS = [replace(column, required=column.name == "host") for column in _COLUMNS]
_UID_HEADER = re.compile(r"(?:(?<![a-z])|gpu[0-9]?)uids?(?![a-z])|fabric.?guid", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Seat:
    """One host's place."""

    row: Row
    chassis: int | None
    tray: int | None
    hcas: list[list[str]]  # empty if the sheet leaves them to UFM
    pci_order: Sequence[int] = ()  # its GPUs as they lie on the PCI bus, if the sheet tells
    service_ports: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class PlainHost:
    """A host without GPUs. A list is empty where the sheet leaves those ports as they are, or to UFM."""

    row: Row
    ports: list[str]
    service_ports: list[str]


class Sheet(NamedTuple):
    seats: list[Seat]  # the hosts whose tray the sheet gives
    by_uid: list[HostGpus]  # those whose tray the controllers must find
    plain: list[PlainHost]


def read(text: str) -> Sheet:
    """Read a sheet of tray numbers, or one of GPU UIDs. Raises `SheetError`."""
    rows_with_uids = _rows_with_uids(text)
    rows = read_sheet(text, _COLUMNS) if rows_with_uids is None else rows_with_uids
    with_gpus = [row for row in rows if not _is_plain(row)]
    plain = [PlainHost(row, _guids(row, "host ports"), _guids(row, "service ports")) for row in filter(_is_plain, rows)]
    if rows_with_uids is None:
        return Sheet(list(map(_numbered_seat, with_gpus)), [], plain)
    return Sheet([], gpu_uids.by_host(with_gpus), plain)


def _is_plain(row: Row) -> bool:
    return whole_number(row["gpus"]) == 0


def _rows_with_uids(text: str) -> list[Row] | None:
    """The rows that give each host's GPU UIDs, or None if the text is not about those."""
    if (rows := gpu_uids.listing_rows(text)) is not None:
        return rows
    if not _UID_HEADER.search(text):
        return None
    rows = read_sheet(text, _COLUMNS_WITH_UIDS)
    # A sheet of tray numbers may have a column of inventory tags that is also called UID.
    by_number = any(row["rack"] and row["tray"] for row in rows) and not gpu_uids.has_uids(rows)
    has_column = any(column.name in row.cells for row in rows for column in gpu_uids.UID_COLUMNS)
    return rows if has_column and not by_number else None


def find_seats(hosts: Sequence[HostGpus], surveys: Mapping[str, RackSurvey]) -> tuple[list[Seat], list[str]]:
    """Seat each host in the tray whose GPUs it has, and warn of the others. Raises `SheetError`."""
    known = {gpu.uid: (rack, gpu) for rack, survey in surveys.items() for gpu in survey.gpus if gpu.uid}
    seats: list[Seat] = []
    silent: list[str] = []
    unlisted: list[str] = []
    taken: dict[str, str] = {}
    for host in hosts:
        row = next((row for row in host.rows if gpu_uids.has_uids([row])), host.rows[0])
        found = [known[uid] for uid in host.uids if uid in known]
        trays = sorted({f"tray {gpu.tray} of {rack} (chassis {gpu.chassis})" for rack, gpu in found})
        if len(trays) > 1:
            raise row.error("host", f"has GPUs in {' and in '.join(trays[:2])}. Do two hosts have this name?")
        if found:
            if (other := taken.setdefault(trays[0], host.name)) != host.name:
                raise row.error("host", f"has a GPU in {trays[0]}, and so has {other}")
            seats.append(_found_seat(row, host, found[0][0], [gpu for _, gpu in found]))
        elif row["rack"] and not host.uids:  # such as an HGX node, which has no tray to find
            seats.append(_numbered_seat(row))
        else:
            (unlisted if host.uids else silent).append(host.name)
    warnings = []
    if silent:
        warnings.append(f"The sheet gives no GPU UID for {some(silent)}. Collect them with `{gpu_uids.COLLECT}`.")
    if unlisted:
        warnings.append(f"No controller that could be read lists the GPUs of {some(unlisted)}.")
    return seats, warnings


def _found_seat(row: Row, host: HostGpus, rack: str, gpus: Sequence[GpuReading]) -> Seat:
    tray, chassis = gpus[0].tray, gpus[0].chassis
    if row["rack"] and row["rack"].lower() != rack.lower():
        raise row.error("rack", f"is not where the GPUs of {host.name} are: {rack} lists them")
    if _number(row, "tray") not in (None, tray):
        raise row.error("tray", f"is not where the GPUs of {host.name} are: they are in tray {tray}, counted from 0")
    addresses = sorted((address, gpu.index) for gpu in gpus if (address := host.uids[gpu.uid or ""]))
    hcas = next(filter(None, map(_hcas, host.rows)), [])
    placed = Row(row.line, {"rack": rack, "host": host.name, "tray": str(tray)})
    service_ports = next(filter(None, (_guids(each, "service ports") for each in host.rows)), [])
    return Seat(placed, chassis, tray, hcas, [index for _, index in addresses], service_ports)


def _numbered_seat(row: Row) -> Seat:
    return Seat(
        row, _number(row, "chassis"), _number(row, "tray"), _hcas(row), service_ports=_guids(row, "service ports")
    )


def _number(row: Row, column: str) -> int | None:
    return row.integer(column) if row[column] else None


def _hcas(row: Row) -> list[list[str]]:
    filled = [name for name in _GPU_COLUMNS if row[name]]
    if gap := next((name for name in _GPU_COLUMNS[: len(filled)] if not row[name]), None):
        raise row.error(gap, "is empty, and a later GPU's is not. GPUs count from 0: give all of them, or none")
    return [_guids(row, name) for name in filled]


def _guids(row: Row, column: str) -> list[str]:
    if not row[column]:
        return []
    try:
        return [parse_guid(each.strip()) for each in re.split(r"[;/|]|,? (?=0[xX])|,(?=0[xX])", row[column])]
    except ValueError as problem:
        raise row.error(column, str(problem)) from None
