"""A fabric as ibnetdiscover prints it, and the same fabric as ibsim needs to be told it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

_MARGIN = r'[^"#]{0,200}?'  # A terminal's log may put a timestamp or a pager's prompt before each line.
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_NODE = re.compile(_MARGIN + r'(Switch|Ca|Rt)\s+(\d{1,3})\s+"[SHR]-([0-9a-fA-F]{16})"\s*(?:#\s*"(.*)")?')
_PORT = re.compile(
    _MARGIN + r'\[(\d{1,3})\](?:\[ext \d+\])?\s*(?:\(([0-9a-fA-F]{1,16})\))?\s*"([SHR])-([0-9a-fA-F]{16})"\[(\d{1,3})\]'
)
_RATE = re.compile(r"\b(\d{1,2}x)([A-Z]+\d*)\b[^\"]*$")
_ORIGIN = re.compile(r"# Initiated from node ([0-9a-fA-F]{16})")
_IBSIM_SPEEDS = ("SDR", "DDR", "QDR", "FDR", "FDR10", "EDR", "HDR")
MAX_BYTES = 32 << 20


class CaptureError(Exception):
    """The capture cannot be simulated. The message says why, and is meant for the user."""


@dataclass(eq=False)
class Unit:
    """A switch or an adapter, which InfiniBand calls a node."""

    is_switch: bool
    guid: int
    description: str
    port_count: int
    sockets: dict[int, "Socket"] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return f"{'S' if self.is_switch else 'H'}-{self.guid:016x}"

    @property
    def host(self) -> str:
        """The first word of the description, where a host that runs rdma-ndd puts its name."""
        return self.description.partition(" ")[0]

    @property
    def is_host_adapter(self) -> bool:
        return not self.is_switch and "Aggregation Node" not in self.description

    def socket(self, number: int, guid: int | None = None, width: str = "4x", speed: str = "NDR") -> "Socket":
        self.sockets[number] = Socket(self, number, guid or self.guid, width, speed)
        return self.sockets[number]


@dataclass(eq=False)
class Socket:
    """A port with a cable in it."""

    unit: Unit
    number: int
    guid: int
    width: str
    speed: str
    peer: "Socket" = field(init=False, repr=False)

    def join(self, other: "Socket") -> None:
        self.peer, other.peer = other, self

    @property
    def id(self) -> str:
        return f'"{self.unit.id}"[{self.number}]'


@dataclass
class Capture:
    units: list[Unit]
    origin: Unit | None = None
    """Where ibnetdiscover ran."""

    @classmethod
    def load(cls, file: Path) -> Self:
        try:
            if file.stat().st_size > MAX_BYTES:
                raise CaptureError(f"it is larger than {MAX_BYTES >> 20} MiB")
            return cls.parse(file.read_text(encoding="utf-8-sig", errors="replace"))
        except (OSError, CaptureError) as error:
            raise CaptureError(f"{file}: {error.strerror if isinstance(error, OSError) else error}") from None

    @classmethod
    def parse(cls, text: str) -> Self:
        if "\0" in text:
            raise CaptureError("it is not UTF-8 text; save it as that")
        units, cables = _read_lines(text)
        for number, socket, peer, peer_port in cables:
            if peer not in units or peer_port not in units[peer].sockets:
                raise CaptureError(f"line {number} has a cable to {peer}, which does not list it; is the file cut?")
            socket.peer = units[peer].sockets[peer_port]
        for number, socket, peer, _ in cables:
            if socket.peer.peer is not socket:
                raise CaptureError(f"line {number} has a cable to {peer}, which lists another at that port")
        if not any(socket.unit.is_switch for _, socket, _, _ in cables):
            raise CaptureError("it lists no cabled switch; give the output of ibnetdiscover, run without options")
        guids = Counter(socket.guid for _, socket, _, _ in cables if not socket.unit.is_switch)
        if shared := [guid for guid, ports in guids.items() if ports > 1]:
            raise CaptureError(f"several ports have the GUID {shared[0]:#x}, as XDR's planes do; ibsim has no planes")
        origin = _ORIGIN.search(text)
        return cls([unit for unit in units.values() if unit.sockets], origin and units.get(f"H-{origin[1].lower()}"))

    @property
    def switches(self) -> list[Unit]:
        return [unit for unit in self.units if unit.is_switch]

    @property
    def adapter_ports(self) -> dict[int, Socket]:
        return {port.guid: port for unit in self.units if not unit.is_switch for port in unit.sockets.values()}

    @property
    def management_adapter(self) -> Unit:
        """Choose where the subnet manager runs. Its port is a full member of the default PKey, so trays come last."""
        adapters = [unit for unit in self.units if unit.is_host_adapter]
        sizes = Counter(unit.host for unit in adapters)
        return min(
            adapters or self.switches,
            key=lambda unit: ("ufm" not in unit.host.lower(), sizes[unit.host] > 2, unit is not self.origin),
        )

    def text(self, *, for_ibsim: bool = False) -> str:
        """Write the capture as ibnetdiscover would, or changed so that ibsim gives the ports their true GUIDs."""
        origin = f"# Initiated from node {self.origin.guid:016x} port {self.origin.guid:016x}\n" if self.origin else ""
        return "\n".join([origin, *(line for unit in self.units for line in _record(unit, for_ibsim))])


def _read_lines(text: str) -> tuple[dict[str, Unit], list[tuple[int, Socket, str, int]]]:
    """Give the units by id, and each cabled port with its line and its peer's id and port. Routers are left out."""
    units: dict[str, Unit] = {}
    cables = []
    unit, in_router = None, False
    for number, line in enumerate(_TERMINAL_CODE.sub("", text).split("\n"), 1):
        if node := _NODE.match(line):
            unit = Unit(node[1] == "Switch", int(node[3], 16), (node[4] or "").strip(), int(node[2]))
            in_router = node[1] == "Rt"
            if not in_router and units.setdefault(unit.id, unit) is not unit:
                raise CaptureError(f"line {number} lists {unit.id} again; give one run of ibnetdiscover")
        elif (port := _PORT.match(line)) and not in_router and port[3] != "R":
            if not (unit and 0 < int(port[1]) <= unit.port_count):
                raise CaptureError(f"line {number} is not a port of a switch or an adapter: {line[:80]!r}")
            rate = found.groups() if (found := _RATE.search(line)) else ()
            socket = unit.socket(int(port[1]), int(port[2] or "0", 16), *rate)
            cables.append((number, socket, f"{port[3]}-{port[4].lower()}", int(port[5])))
    return units, cables


def ibsim_node_guid(adapter: Unit) -> int:
    """ibsim adds a port's number to its adapter's GUID, whatever the file says, so the adapter's must be lower."""
    first = adapter.sockets[min(adapter.sockets)]
    return first.guid - first.number


def _record(unit: Unit, for_ibsim: bool) -> Iterator[str]:
    # A host chooses its own description, and ibsim would take a quote or "lid 1" after it for syntax.
    description = re.sub(r'[^ -~]|["#]', "?", unit.description)[:63] if for_ibsim else unit.description
    yield f"vendid=0x2c9\ndevid={'0xd2f2' if unit.is_switch else '0x1021'}\nsysimgguid={unit.guid:#x}"
    if unit.is_switch:
        yield f"switchguid={unit.guid:#x}({unit.guid:x})"
        yield f'Switch\t{unit.port_count} "{unit.id}"\t\t# "{description}" enhanced port 0 lid 0 lmc 0'
    else:
        yield f"caguid={ibsim_node_guid(unit) if for_ibsim else unit.guid:#x}"
        yield f'Ca\t{unit.port_count} "{unit.id}"\t\t# "{description}"'
    for number, port in sorted(unit.sockets.items()):
        own, far = ("" if end.unit.is_switch else f"({end.guid:x}) " for end in (port, port.peer))
        lid = "" if unit.is_switch else "lid 0 lmc 0 "
        peer = "" if for_ibsim else port.peer.unit.description
        speed = "HDR" if for_ibsim and port.speed not in _IBSIM_SPEEDS else port.speed
        yield f'[{number}]{own}\t{port.peer.id}{far}\t\t# {lid}"{peer}" lid 0 {port.width}{speed}'
    yield ""
