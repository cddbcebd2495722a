"""Trays, GPUs, switches and cables, and how a site is built from them."""

import random
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

GpuHealth = Literal["healthy", "degraded", "degraded_bw", "no_nvlink", "unknown"]
Tier = Literal["leaf", "spine", "core"]

NVL72_SLOTS = (*range(1, 9), *range(18, 28))
SWITCH_SLOTS = range(9, 18)
# Per model: the chassis in a domain, and the compute slots in each.
MODELS = {"nvl72": (1, NVL72_SLOTS), "nvl36": (1, NVL72_SLOTS[4:13]), "nvl36x2": (2, NVL72_SLOTS[4:13])}
LEAVES_PER_POD = 32
SPINES_PER_POD = 4
CORES = 2


class Location(NamedTuple):
    chassis: int
    slot: int
    host: int
    gpu: int

    def __str__(self) -> str:
        return ".".join(map(str, self))


@dataclass(slots=True, eq=False)
class Node:
    name: str
    group: str
    guid: int
    chassis: int = 0
    slot: int = 0
    tray: int | None = None
    present: bool = True
    gpus: list["Gpu"] = field(default_factory=list)

    def document(self, *, with_chassis: bool) -> dict[str, Any]:
        document: dict[str, Any] = {"name": self.name}
        if self.tray is not None:
            document |= {"tray": self.tray} | ({"chassis": self.chassis} if with_chassis else {})
        if any(gpu.ports for gpu in self.gpus):
            document["hcas"] = [[hex64(port.guid) for port in gpu.ports] for gpu in self.gpus]
        return document


@dataclass(slots=True, eq=False)
class Gpu:
    """A GPU's place in a tray. A swap changes its UID, not its identity here."""

    node: Node
    index: int
    uid: int
    health: GpuHealth = "healthy"
    ports: list["Port"] = field(default_factory=list)

    @property
    def location(self) -> Location:
        return Location(self.node.chassis, self.node.slot, 1, self.index + 1)

    @property
    def label(self) -> tuple[str, int]:
        return self.node.name, self.index


@dataclass(slots=True, eq=False)
class Switch:
    name: str
    guid: int
    tier: Tier
    ports: list["Port"] = field(default_factory=list)

    def plug(self, peer: "Port") -> None:
        peer.peer = self.new_port(peer.subnet, peer.speed)
        peer.peer.peer = peer

    def new_port(self, subnet: str, speed: str) -> "Port":
        self.ports.append(Port(self, subnet, self.guid, len(self.ports) + 1, speed))
        return self.ports[-1]


@dataclass(slots=True, eq=False)
class Port:
    owner: Gpu | Switch
    subnet: str
    guid: int
    number: int
    speed: str
    width: str = "4x"
    up: bool = True
    degraded: bool = False
    description: str | None = None  # As a capture gives it. Otherwise it is made from the owner's name.
    peer: "Port" = field(init=False, repr=False)

    @property
    def name(self) -> str:
        return f"{self.guid:016x}_{self.number}"

    @property
    def active(self) -> bool:
        return self._powered and self.peer._powered

    @property
    def _powered(self) -> bool:
        return self.up and (isinstance(self.owner, Switch) or self.owner.node.present)


def hex64(number: int) -> str:
    return f"0x{number:016x}"


class Mint:
    """Hands out identifiers, the same ones for the same seed. GUIDs of different batches never meet."""

    def __init__(self, seed: int, batch: int) -> None:
        self._random = random.Random(f"{seed}/{batch}")
        self._guid = 0x946DAE << 40 | batch << 39 | self._random.getrandbits(11) << 28

    def guid(self) -> int:
        self._guid += 2
        return self._guid

    def uid(self) -> int:
        return self._random.getrandbits(64)

    def uuid(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))


def build_rack(number: int, model: str, mint: Mint) -> list[Node]:
    chassis_count, slots = MODELS[model]
    places = [(chassis + 1, slot, tray) for chassis in range(chassis_count) for tray, slot in enumerate(slots)]
    return [
        fit(Node(f"r{number:02}-n{count:02}", f"rack{number:02}", mint.guid(), *place), 4, mint)
        for count, place in enumerate(places, 1)
    ]


def build_hgx_group(number: int, size: int, mint: Mint) -> list[Node]:
    return [fit(Node(f"h{number:02}-n{n + 1:02}", f"hgx{number:02}", mint.guid()), 8, mint) for n in range(size)]


def fit(node: Node, gpus: int, mint: Mint) -> Node:
    node.gpus = [Gpu(node, index, mint.uid()) for index in range(gpus)]
    return node


def wire_plane(groups: list[list[Node]], subnet: str, prefix: str, speed: str, mint: Mint) -> list[Switch]:
    """Give each GPU one more port, in rails: a leaf per group and GPU index, spines per pod, cores above several."""
    pods: list[list[Switch]] = []
    for nodes in groups:
        rails = range(len(nodes[0].gpus))
        leaves = [Switch(f"{prefix}leaf-{nodes[0].group}-{rail}", mint.guid(), "leaf") for rail in rails]
        for node in nodes:
            for gpu, leaf in zip(node.gpus, leaves, strict=True):
                gpu.ports.append(Port(gpu, subnet, mint.guid(), 1, speed))
                leaf.plug(gpu.ports[-1])
        if not pods or len(pods[-1]) + len(leaves) > LEAVES_PER_POD:
            pods.append([])
        pods[-1] += leaves

    def join(lower: list[Switch], upper: list[Switch]) -> None:
        for switch in lower:
            for above in upper:
                above.plug(switch.new_port(subnet, speed))

    cores = [Switch(f"{prefix}core-{n}", mint.guid(), "core") for n in range(CORES if len(pods) > 1 else 0)]
    switches: list[Switch] = []
    for pod, leaves in enumerate(pods):
        spines = [Switch(f"{prefix}spine-{pod:02}-{n}", mint.guid(), "spine") for n in range(SPINES_PER_POD)]
        join(leaves, spines)
        join(spines, cores * 2)  # Real fabrics have parallel links.
        switches += leaves + spines
    return switches + cores
