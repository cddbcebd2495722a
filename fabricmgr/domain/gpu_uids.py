"""Read which GPUs each host has, from what `nvidia-smi` prints on the hosts or from a sheet of it.

The UID by which a rack's controller knows a GPU is what `nvidia-smi` calls its GPU Fabric GUID.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fabricmgr.domain.sheets import Column, Row, SheetError, filled_lines, parse_guid, within_limit

COLLECT = "nvidia-smi --query-gpu=platform.gpu_fabric_guid,pci.bus_id --format=csv,noheader"

_UID_SPELLINGS = ("gpu uid", "gpu uids", "uids", "fabric guid", "gpu fabric guid", "platform.gpu_fabric_guid")
UID_COLUMNS = (
    Column("uid", _UID_SPELLINGS, required=False),
    *(Column(f"uid{n}", (f"gpu{n} uid", f"gpu uid{n}", f"gpu{n} fabric guid"), required=False) for n in range(9)),
)
BUS_COLUMN = Column("pci.bus_id", ("bus id", "gpu bus id", "pci address"), required=False)

_PREFIXED = re.compile(r"([A-Za-z0-9][\w.-]*):(?:\s+(.*))?")  # pdsh and clush put the host before each line
_BARE = re.compile(r"0x[0-9a-f]{16}, [0-9A-F:]{13,14}\.[0-7]|GPU Fabric GUID +: 0x[0-9a-f]{16}")
_BUS_ID = re.compile(r"\b([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\.[0-7]\b", re.IGNORECASE)
_NO_VALUE = re.compile(r"\[?(n/a|not supported|unknown error)\]?|-|0x0+", re.IGNORECASE)
_NOT_THE_UUID = f"is a GPU's UUID, which no controller knows. Collect its fabric GUID: {COLLECT}"


@dataclass(slots=True)
class HostGpus:
    """One host, and each of its GPUs' UIDs with the GPU's PCI address, where that was collected too."""

    rows: list[Row]
    uids: dict[str, tuple[int, ...] | None] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.rows[0]["host"]


def listing_rows(text: str) -> list[Row] | None:
    """Turn the output of pdsh or clush into rows of a sheet. None if the text is no such output.

    Raises `SheetError` for output of `nvidia-smi` that lacks the hosts' names.
    """
    printed = within_limit(
        (number, match[1], match[2] or "")
        for number, line in filled_lines(text)
        if (match := _PREFIXED.fullmatch(line))
    )
    if not printed or 2 * len(printed) < sum(1 for _ in filled_lines(text)):
        if bare := next((number for number, line in filled_lines(text) if _BARE.fullmatch(line)), None):
            raise SheetError(f"Line {bare} does not say which host printed it. Use pdsh, or clush without -b.")
        return None
    rows, bus_ids = [], {}
    for number, host, said in printed:
        if host == "clush":  # it reports a host's failure under its own name
            continue
        if bus_id := _BUS_ID.search(said):  # with `-q`, this comes some lines before the GUID
            bus_ids[host] = bus_id[0]
        label, colon, value = said.partition(" : ")
        if colon:
            values = [value.strip()] if label.strip() == "GPU Fabric GUID" and "0x" in value else []
        else:
            cells = re.split(r"[,;\s]+", said)
            values = [cell for cell in cells if re.fullmatch("0x[0-9a-f]{9,}", cell, re.IGNORECASE)]
            values = values or re.findall(r"GPU-[0-9a-f-]{36}", said)
        cells_of_row = {"uid": " ".join(values), "pci.bus_id": bus_ids.pop(host, "") if values else ""}
        rows.append(Row(number, {"host": host, **cells_of_row}))
    return rows


def has_uids(rows: Iterable[Row]) -> bool:
    return any(row[column.name].lower().startswith("0x") for row in rows for column in UID_COLUMNS)


def by_host(rows: Iterable[Row]) -> list[HostGpus]:
    """Gather the rows of each host, which may have one for each GPU or one for all. Raises `SheetError`."""
    hosts: dict[str, HostGpus] = {}
    first: dict[str, Row] = {}
    for row in rows:
        host = hosts.setdefault(row["host"].lower(), HostGpus([]))
        host.rows.append(row)
        uids = list(_uids(row))
        bus_id = _BUS_ID.fullmatch(row["pci.bus_id"]) if len(uids) == 1 else None
        for uid in uids:
            if (other := first.setdefault(uid, row))["host"].lower() != row["host"].lower():
                raise SheetError(f"Line {row.line} gives {row['host']} the GPU {uid}, which is {other['host']}'s.")
            host.uids[uid] = tuple(int(part, 16) for part in bus_id.groups()) if bus_id else None
    return list(hosts.values())


def _uids(row: Row) -> Iterator[str]:
    for column in UID_COLUMNS:
        cell = row[column.name]
        if cell.upper().startswith("GPU-"):
            raise row.error(column.name, _NOT_THE_UUID)
        if not cell or _NO_VALUE.fullmatch(cell):
            continue
        for text in re.split(r"[,;/| ]+(?=0[xX])|[;/|] ?", cell):
            try:
                uid = parse_guid(text)
            except ValueError as problem:
                raise row.error(column.name, str(problem)) from None
            if int(uid, 16):  # a GPU that has not joined the fabric shows zero
                yield uid
