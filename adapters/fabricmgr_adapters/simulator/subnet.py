"""One InfiniBand subnet: its PKeys, and the rules by which UFM changes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, NamedTuple

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.device import Device, Refusal
from fabricmgr_adapters.simulator.hardware import Gpu, Node, Port, Switch, hex64
from fabricmgr_adapters.simulator.isolation import DEFAULT_PKEY
from fabricmgr_adapters.simulator.journal import Call, Write
from fabricmgr_adapters.simulator.table import Table

Membership = Literal["full", "limited"]
DEFAULT_QOS = {"mtu_limit": 2, "service_level": 0, "rate_limit": 2.5}


class Member(NamedTuple):
    guid: int
    index0: bool = False
    membership: Membership = "full"


@dataclass(frozen=True)
class PKey:
    name: str
    ip_over_ib: bool = True
    qos: dict[str, float] = field(default_factory=DEFAULT_QOS.copy)
    members: dict[int, Member] = field(default_factory=dict)
    sharp: bool = True  # From UFM 6.24, a reservation follows each PKey unless it is turned off.

    @cached_property
    def listed(self) -> list[dict[str, object]]:
        """Its members as UFM's replies give them."""
        return [
            {"guid": f"{m.guid:016x}", "index0": m.index0, "membership": m.membership} for m in self.members.values()
        ]


@dataclass(frozen=True, slots=True)
class Change:
    call: Call
    pkey: int
    members: Sequence[Member] = ()
    name: str | None = None
    ip_over_ib: bool = True
    qos: dict[str, float] = field(default_factory=dict)
    sharp: bool = True


class Subnet(Device):
    REFUSED = 400
    TEMPORARY = 503
    UNKNOWN = 500

    def install(self, nodes: list[Node], switches: list[Switch]) -> None:
        self.nodes = nodes
        self.switches = switches
        self.ports = {port.guid: port for node in nodes for port in self.ports_of(node)}
        self.echoes: tuple[Port, ...] = ()  # Another subnet's host ports, which this UFM lists too.
        self.inventory_version = 1
        self.inventory_replies: dict[str, bytes] = {}
        self.reset()

    def reset(self) -> None:
        self.configure(self._first_behaviour)
        super().reset()
        if self.echoes:
            self.echoes = ()
            self.hardware_changed()
        self.table: Table[PKey] = Table()
        self.table.put(DEFAULT_PKEY, PKey("management"))
        self.pkey_replies: dict[str, bytes] = {}
        self.updated_at: datetime | None = None
        self.events: list[dict[str, Any]] = []

    def configure(self, behaviour: Behaviour) -> None:
        before, self.behaviour = self.behaviour, behaviour
        self.pkey_replies = {}
        inventory = attrgetter("down_ports", "link_width_prefix", "switchless_link")
        if inventory(before) != inventory(behaviour):
            self.hardware_changed()
        if before.default_membership != behaviour.default_membership:
            self.updated_at = datetime.now(UTC)

    def hardware_changed(self) -> None:
        self.inventory_version += 1
        self.inventory_replies.clear()

    def link_changed(self, port: Port) -> None:
        self.events.append(
            {
                "id": len(self.events) + 1,
                "name": "Link is up" if port.active else "Link went down",
                "type": "Link",
                "event_type": "328" if port.active else "329",
                "severity": "Info" if port.active else "Warning",
                "category": "Fabric Topology",
                "timestamp": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S}",
                "object_name": port.name,
                "description": f"Link between {port.name} and {port.peer.name}",
            }
        )
        self.hardware_changed()

    def parse_code(self, code: int | str) -> int:
        if not (isinstance(code, int) and 200 <= code <= 599):
            raise ValueError(f"{code!r} is not an HTTP status")
        return code

    def ports_of(self, node: Node) -> list[Port]:
        return [port for gpu in node.gpus for port in gpu.ports if port.subnet == self.name]

    def visible(self) -> dict[int, PKey]:
        return self.table.as_of(self.behaviour.read_lag_s)

    def can_talk(self, one: Port, other: Port) -> bool:
        """Whether two ports can reach each other, by their own tables. Those trail UFM's record by a sweep."""
        default = Member(0, membership="full" if self.behaviour.default_membership == "full" else "limited")
        for number, pkey in self.table.as_of(self.behaviour.sweep_s).items():
            pair = [pkey.members.get(port.guid, default if number == DEFAULT_PKEY else None) for port in (one, other)]
            if all(pair) and any(member and member.membership == "full" for member in pair):
                return one.active and other.active
        return False

    def state(self) -> dict[str, Any]:
        pkeys = {
            f"{number:#x}": {
                "name": pkey.name,
                "ip_over_ib": pkey.ip_over_ib,
                "qos": pkey.qos,
                **({"sharp": pkey.sharp} if self.behaviour.ufm_at_least(6, 24) else {}),
                "members": {
                    hex64(guid): {"index0": member.index0, "membership": member.membership}
                    for guid, member in sorted(pkey.members.items())
                },
                "gpus": sorted({gpu.label for guid in pkey.members if (gpu := self._gpu(guid))}),
            }
            for number, pkey in sorted(self.table.rows.items())
        }
        default = pkeys.pop(f"{DEFAULT_PKEY:#x}")
        return {
            "pkeys": pkeys,
            "default_membership": self.behaviour.default_membership,
            "default_members": default["members"],
        }

    def prepare(self, change: Change) -> tuple[Write, Sequence[Member], Callable[[Sequence[Member]], None]]:
        """Turn a call into the arguments of `write` and `edit`."""
        existing = self.table.rows.get(change.pkey)
        write = Write(
            self.name,
            change.call,
            f"{change.pkey:#x}",
            change.name or (existing.name if existing else ""),
            [hex64(member.guid) for member in change.members],
            sorted({gpu.label for member in change.members if (gpu := self._gpu(member.guid))}),
            limited=[hex64(member.guid) for member in change.members if member.membership == "limited"],
        )

        def effect(members: Sequence[Member]) -> None:
            if change.pkey == DEFAULT_PKEY and (write.origin != "outside" or change.call == "delete"):
                raise Refusal(400, "The management PKey is read-only")
            self._put(change.pkey, self._changed(replace(change, members=members)))

        return write, change.members, effect

    def _changed(self, change: Change) -> PKey | None:
        pkey = self.table.rows.get(change.pkey)
        given = {member.guid: member for member in change.members}
        if change.call == "remove":
            return self._without(change.pkey, pkey, set(given))
        if change.call in ("delete", "qos", "sharp"):
            if pkey is None:
                raise Refusal(404, f"PKey {change.pkey:#x} does not exist")
            if change.call == "sharp":
                return replace(pkey, sharp=change.sharp)
            return replace(pkey, qos=pkey.qos | change.qos) if change.call == "qos" else None
        if change.call == "create" and pkey:
            raise Refusal(400, f"PKey {change.pkey:#x} already exists")
        if self.behaviour.unknown_guid == "404" and (unknown := [guid for guid in given if guid not in self.ports]):
            raise Refusal(404, f"GUID {unknown[0]:016x} was not found")
        pkey = pkey or PKey(change.name or f"api_pkey_{change.pkey:#x}", qos=DEFAULT_QOS | change.qos)
        members = pkey.members | given if change.call == "add" else given
        return replace(pkey, ip_over_ib=change.ip_over_ib, members=members)

    def _without(self, number: int, pkey: PKey | None, guids: set[int]) -> PKey | None:
        if self.behaviour.remove_non_member != "accept" and not (pkey and guids <= pkey.members.keys()):
            raise Refusal(int(self.behaviour.remove_non_member), f"A GUID is not a member of PKey {number:#x}")
        if pkey is None or guids.isdisjoint(pkey.members):
            return pkey
        members = {guid: member for guid, member in pkey.members.items() if guid not in guids}
        return replace(pkey, members=members) if members or number == DEFAULT_PKEY else None

    def _put(self, number: int, after: PKey | None) -> None:
        before = self.table.rows.get(number)
        if not (either := before or after):
            return
        had, has = (pkey.members.keys() if pkey else set() for pkey in (before, after))
        self.table.put(number, after, remember_s=max(self.behaviour.read_lag_s, self.behaviour.sweep_s))
        self.pkey_replies.clear()
        self.updated_at = datetime.now(UTC)
        joined = {guid: self._gpu(guid) for guid in has - had}
        self._isolation.pkey_changed(self.name, number, either.name, joined, had - has)

    def _gpu(self, guid: int) -> Gpu | None:
        port = self.ports.get(guid)
        return port.owner if port and isinstance(port.owner, Gpu) else None
