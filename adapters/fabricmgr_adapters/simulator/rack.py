"""One NVLink domain: its partitions, and the rules by which a controller changes them."""

import asyncio
import itertools
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import grpc

from fabricmgr_adapters.schema import nmx_c_pb2 as pb
from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.device import Device, Refusal
from fabricmgr_adapters.simulator.events import Events
from fabricmgr_adapters.simulator.hardware import Gpu, Location, Node, hex64
from fabricmgr_adapters.simulator.journal import Call, Write
from fabricmgr_adapters.simulator.table import Table

DEFAULT_ID = 32766
DEFAULT_NAME = "Default Partition"
MULTICAST_GROUPS = 1024
USED_IN_THIS_PARTITION = 24
USED_IN_ANOTHER_PARTITION = 25
GRPC_FAILURES = {f"grpc:{status.name}" for status in grpc.StatusCode if status is not grpc.StatusCode.OK}

Kind = Literal["location", "uid"]
Reference = Location | int


@dataclass(frozen=True, slots=True)
class Partition:
    id: int
    name: str
    multicast_limit: int = 0
    resiliency: int = pb.NMX_RESILIENCY_MODE_ADAPTIVE_BANDWIDTH
    kind: Kind | None = None
    members: dict[Gpu, int] = field(default_factory=dict)  # With the UID that each had when it joined.
    routed: bool = True

    def is_stale(self, gpu: Gpu) -> bool:
        """Whether a tray was swapped under a partition that names UIDs."""
        return self.kind == "uid" and self.members[gpu] != gpu.uid


@dataclass(frozen=True, slots=True)
class Change:
    call: Call
    id: int = 0
    name: str = ""
    members: Sequence[Reference] = ()
    multicast_limit: int = 0
    resiliency: int = 0
    reroute: bool = True
    gateway: str | None = None


class Rack(Device):
    REFUSED = pb.NMX_ST_BADPARAM
    TEMPORARY = pb.NMX_ST_NOT_READY
    UNKNOWN = pb.NMX_ST_TIMEOUT

    def install(self, nodes: list[Node], domain_uuid: str, default_kind: Kind | None) -> None:
        self.nodes = nodes
        self.gpus = {gpu.location: gpu for node in nodes for gpu in node.gpus}
        self.events = Events(self.header)
        self.greeted: set[tuple[str, str]] = set()
        self.replies: dict[str, bytes] = {}
        self.serial = self._first_uuid = domain_uuid
        self._app_uuid = str(uuid.uuid5(uuid.UUID(domain_uuid), "nmx-c"))
        self._default_kind = default_kind
        self.reset()

    def reset(self) -> None:
        super().reset()
        self.domain_uuid = self._first_uuid
        self.table: Table[Partition] = Table()
        self._busy_until: dict[Gpu, float] = {}
        self._install_default()
        self.restart(empty_s=0)

    def restart(self, empty_s: float) -> None:
        self.events.end_streams()
        self.greeted.clear()
        self.replies.clear()
        self._empty_until = time.monotonic() + empty_s
        if empty_s:
            self._spawn(self._announce_start(empty_s))

    async def _announce_start(self, after_s: float) -> None:
        await asyncio.sleep(after_s + 0.01)  # The loop's timers may fire a little early.
        self.events.init_done()

    def factory_reset(self) -> None:
        def wipe(_: object) -> None:
            for partition in list(self.table.rows.values()):
                self._put(partition, None)
                self.events.partition_changed("delete", partition.id, None)
            self._busy_until.clear()
            self._install_default()
            self.events.init_done()

        self.edit(Write(self.name, "replace", DEFAULT_ID, DEFAULT_NAME, [], []), (), wipe)

    def configure(self, behaviour: Behaviour) -> None:
        before, self.behaviour = self.behaviour, behaviour
        self.replies.clear()
        if behaviour.control_plane != before.control_plane:
            self.events.control_plane_changed()
        if (behaviour.partition_health, behaviour.controller_health) != (
            before.partition_health,
            before.controller_health,
        ):
            self.events.hardware_changed()

    def hardware_changed(self) -> None:
        self.replies.clear()
        self.events.hardware_changed()

    def parse_code(self, code: int | str) -> int | str:
        if isinstance(code, int) or code in GRPC_FAILURES:
            return code
        return pb.StReturnCode.Value("NMX_ST_" + code.removeprefix("NMX_ST_"))

    def header(self, code: int = pb.NMX_ST_SUCCESS) -> pb.ServerHeader:
        return pb.ServerHeader(
            domain_uuid=self.domain_uuid,
            app_uuid=self._app_uuid,
            app_ver="1.3.0" if self.behaviour.conflict_codes == "new" else "1.2.0",
            return_code=code,  # type: ignore[arg-type]  # Real controllers send codes that the schema lacks.
        )

    def visible(self) -> dict[int, Partition]:
        """The partitions as a read shows them."""
        return {} if time.monotonic() < self._empty_until else self.table.as_of(self.behaviour.read_lag_s)

    def state(self) -> dict[str, Any]:
        partitions = []
        for _, partition in sorted(self.table.rows.items()):
            gpus = sorted(partition.members, key=lambda gpu: gpu.location)
            partitions.append(
                {
                    "id": partition.id,
                    "name": partition.name,
                    "type": partition.kind,
                    "multicast_limit": partition.multicast_limit,
                    "routed": partition.routed,
                    "locations": [str(gpu.location) for gpu in gpus],
                    "gpus": [gpu.label for gpu in gpus],
                }
            )
        return {"partitions": partitions}

    def prepare(self, change: Change) -> tuple[Write, Sequence[Reference], Callable[[Sequence[Reference]], int]]:
        """Turn a call into the arguments of `write` and `edit`."""
        named = self.find(change.id, change.name)
        write = Write(
            self.name,
            change.call,
            change.id or (named.id if named else None),
            change.name or (named.name if named else ""),
            [hex64(member) if isinstance(member, int) else str(member) for member in change.members],
            [gpu.label for member in change.members if (gpu := self._gpu(member))],
            gateway=change.gateway,
        )
        rule = {"create": self._create, "delete": self._delete, "add": self._add, "remove": self._remove}[change.call]

        def effect(members: Sequence[Reference]) -> int:
            if self.behaviour.control_plane not in ("configured", "degraded"):
                raise Refusal(pb.NMX_ST_NOT_CONFIGURED, f"the control plane is {self.behaviour.control_plane}")
            write.target = partition_id = rule(replace(change, members=members))
            self.events.partition_changed(change.call, partition_id, change.gateway)
            return partition_id

        return write, change.members, effect

    def free_multicast_groups(self) -> int:
        return MULTICAST_GROUPS - sum(partition.multicast_limit for partition in self.table.rows.values())

    def _create(self, change: Change) -> int:
        rows = self.table.rows
        if change.id >= DEFAULT_ID or change.name == DEFAULT_NAME:
            raise Refusal(pb.NMX_ST_BADPARAM, "that id or name is reserved")
        if len(change.name) > 255 or not change.name.isascii():
            raise Refusal(pb.NMX_ST_BADPARAM, "a name is at most 255 ASCII characters")
        if change.multicast_limit % 4:
            raise Refusal(pb.NMX_ST_BADPARAM, "the multicast limit is not a multiple of 4")
        if change.id in rows:
            raise Refusal(pb.NMX_ST_PARTITION_ID_IN_USE, f"partition {change.id} exists")
        if self.find(0, change.name):
            raise Refusal(pb.NMX_ST_PARTITION_NAME_IN_USE, f"a partition named {change.name} exists")
        partition_id = change.id or next(n for n in itertools.count(1) if n not in rows)
        empty = Partition(partition_id, change.name, change.multicast_limit)
        partition = self._joined(replace(empty, resiliency=change.resiliency or empty.resiliency), change.members)
        if len(rows) >= self.behaviour.max_partitions:
            raise Refusal(pb.NMX_ST_RESOURCE_EXHAUSTED, "the rack has no room for another partition")
        if change.multicast_limit > self.free_multicast_groups():
            raise Refusal(pb.NMX_ST_RESOURCE_EXHAUSTED, "too few multicast groups are left")
        self._put(empty, partition)
        return partition_id

    def _delete(self, change: Change) -> int:
        partition = self._addressed(change)
        if any(map(partition.is_stale, partition.members)):
            raise Refusal(pb.NMX_ST_RESOURCE_BAD, "a member's tray was swapped; only a factory reset helps")
        self._put(partition, None)
        return partition.id

    def _add(self, change: Change) -> int:
        partition = self._addressed(change)
        self._put(partition, replace(self._joined(partition, change.members), routed=change.reroute))
        return partition.id

    def _remove(self, change: Change) -> int:
        partition = self._addressed(change)
        members = dict(partition.members)
        for gpu in self._resolve(partition, change.members):
            if gpu not in members or partition.is_stale(gpu):
                raise Refusal(pb.NMX_ST_RESOURCE_NOT_IN_USE, f"GPU {gpu.location} is not a member")
            del members[gpu]
        kind = partition.kind if members else None
        self._put(partition, replace(partition, members=members, kind=kind, routed=change.reroute))
        return partition.id

    def _joined(self, partition: Partition, members: Sequence[Reference]) -> Partition:
        gpus = self._resolve(partition, members)
        for gpu in gpus:
            if not gpu.node.present:
                raise Refusal(pb.NMX_ST_RESOURCE_BAD, f"GPU {gpu.location} is absent")
            if self._busy_until.get(gpu, 0) > time.monotonic() or any(
                gpu in other.members for other in self.table.rows.values()
            ):
                code = USED_IN_THIS_PARTITION if gpu in partition.members else USED_IN_ANOTHER_PARTITION
                old = self.behaviour.conflict_codes == "old"
                raise Refusal(pb.NMX_ST_RESOURCE_IN_USE if old else code, f"GPU {gpu.location} is in use")
        kind = _kind(members[0]) if members else None
        return replace(partition, kind=kind, members=partition.members | {gpu: gpu.uid for gpu in gpus})

    def _resolve(self, partition: Partition, members: Sequence[Reference]) -> list[Gpu]:
        if len({partition.kind, *map(_kind, members)} - {None}) > 1:
            raise Refusal(pb.NMX_ST_BADPARAM, "a partition names either locations or UIDs")
        if len(set(members)) < len(members) or 0 in members:
            raise Refusal(pb.NMX_ST_BADPARAM, "a GPU is repeated or has UID 0")
        gpus = [gpu for member in members if (gpu := self._gpu(member))]
        if len(gpus) < len(members):
            raise Refusal(pb.NMX_ST_RESOURCE_BAD, "the fabric does not know one of the GPUs")
        return gpus

    def _gpu(self, member: Reference) -> Gpu | None:
        if isinstance(member, Location):
            return self.gpus.get(member)
        return next((gpu for gpu in self.gpus.values() if gpu.uid == member and gpu.node.present), None)

    def find(self, partition_id: int, name: str) -> Partition | None:
        if partition_id:
            return self.table.rows.get(partition_id)
        return next((partition for partition in self.table.rows.values() if name and partition.name == name), None)

    def _addressed(self, change: Change) -> Partition:
        if change.id > DEFAULT_ID or not (change.id or change.name):
            raise Refusal(pb.NMX_ST_BADPARAM, "no valid partition id or name was given")
        if change.call != "delete" and not change.members:
            raise Refusal(pb.NMX_ST_BADPARAM, "no GPU was given")
        partition = self.find(change.id, change.name)
        if partition is None:
            code = pb.NMX_ST_PARTITION_ID_NOT_IN_USE if change.id else pb.NMX_ST_PARTITION_NAME_NOT_IN_USE
            raise Refusal(code, f"there is no partition {change.id or change.name}")
        if change.name and change.name != partition.name:
            raise Refusal(pb.NMX_ST_PARTITION_ID_NAME_MISMATCH, f"partition {change.id} is named {partition.name}")
        return partition

    def _put(self, before: Partition, after: Partition | None) -> None:
        members = after.members if after else {}
        left = before.members.keys() - members.keys()
        if self.behaviour.free_delay_s:
            self._busy_until |= dict.fromkeys(left, time.monotonic() + self.behaviour.free_delay_s)
        self.table.put(before.id, after, remember_s=self.behaviour.read_lag_s)
        self.replies.clear()
        self._isolation.partition_changed(before.name, members.keys() - before.members.keys(), left)

    def _install_default(self) -> None:
        if self._default_kind:
            members = {gpu: gpu.uid for gpu in self.gpus.values()}
            default = Partition(DEFAULT_ID, DEFAULT_NAME, MULTICAST_GROUPS, kind=self._default_kind, members=members)
            self._put(replace(default, members={}), default)


def _kind(member: Reference) -> Kind:
    return "location" if isinstance(member, Location) else "uid"
