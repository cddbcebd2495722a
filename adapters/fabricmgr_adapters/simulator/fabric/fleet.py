"""The simulated site that stands on a real fabric: a controller for each rack of the capture, and perhaps a UFM."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack

from fabricmgr_adapters.simulator.behaviour import Behaviour
from fabricmgr_adapters.simulator.fabric.capture import Capture, Socket, Unit
from fabricmgr_adapters.simulator.fabric.racks import find_racks
from fabricmgr_adapters.simulator.fabric.sample import sample_capture
from fabricmgr_adapters.simulator.fabric.stack import CLOSED, Fabric, SubnetManager
from fabricmgr_adapters.simulator.fleet import Fleet
from fabricmgr_adapters.simulator.hardware import NVL72_SLOTS, Gpu, Mint, Node, Port, Switch, fit
from fabricmgr_adapters.simulator.isolation import DEFAULT_PKEY
from fabricmgr_adapters.simulator.options import Layout
from fabricmgr_adapters.simulator.subnet import PKey, Subnet

SUBNET = "compute"
SAMPLE = "sample"


class CapturedFleet(Fleet):
    def __init__(self, layout: Layout, behaviour: Behaviour, programs: ExitStack) -> None:
        """Start ibsim and OpenSM too, to run until `programs` closes."""
        assert layout.fabric
        capture = sample_capture() if str(layout.fabric) == SAMPLE else Capture.load(layout.fabric)
        self._trays = find_racks(capture)
        self.fabric = programs.enter_context(Fabric(capture))
        self._owners: dict[Socket, Gpu | Switch] = {}
        super().__init__(layout, behaviour)
        if layout.subnet_manager == "opensm":
            del self.devices[SUBNET]  # Its record is OpenSM's file, and its faults are the real ones.

    def reset(self) -> None:
        super().reset()
        self.fabric.sm.write(CLOSED)
        self._subnet.publish()

    def _build_groups(self, mint: Mint) -> Iterator[list[Node]]:
        for rack, trays in self._trays.items():
            nodes = []
            for index, tray in trays.items():
                name = tray.host or f"{rack}-tray{index}"
                nodes.append(node := fit(Node(name, rack, mint.guid(), 1, NVL72_SLOTS[index], index), 4, mint))
                self._owners |= {socket: node.gpus[gpu] for socket, gpu in tray.ports.items()}
            yield nodes

    def _build_subnets(self, mint: Mint) -> Iterator[Subnet]:
        leaves = {socket.peer.unit for socket in self._owners}
        switches = {
            unit: Switch(_switch_name(unit), unit.guid, "leaf" if unit in leaves else "spine")
            for unit in self.fabric.capture.switches
        }
        for unit, switch in switches.items():
            known = (each for each in unit.sockets.values() if each.peer in self._owners or each.peer.unit.is_switch)
            self._owners |= dict.fromkeys(known, switch)
        ports = {}
        for socket, owner in self._owners.items():
            ports[socket] = port = Port(owner, SUBNET, socket.guid, socket.number, socket.speed, socket.width)
            port.description = None if socket.unit.is_switch else socket.unit.description
            owner.ports.append(port)
        for socket, port in ports.items():
            port.peer = ports[socket.peer]
        subnet = self._subnet = FrontedSubnet(SUBNET, *self._shared)
        subnet.install(list(self.nodes.values()), list(switches.values()))
        if self.layout.subnet_manager == "ufm":
            subnet.sm = self.fabric.sm
            subnet.publish()
        yield subnet


def _switch_name(unit: Unit) -> str:
    return unit.description.rpartition(";")[2].partition(":")[0] or unit.id


class FrontedSubnet(Subnet):
    """A UFM in front of real OpenSM. Like the real one, it writes the whole partitions file at each change."""

    sm: SubnetManager | None = None

    def configure(self, behaviour: Behaviour) -> None:
        changed = behaviour.default_membership != self.behaviour.default_membership
        super().configure(behaviour)
        if changed:
            self.publish()

    def publish(self) -> None:
        if self.sm:
            default = "full" if self.behaviour.default_membership == "full" else "limited"
            lines = [f"management={DEFAULT_PKEY:#x}, ipoib : ALL={default}, SELF=full ;"]
            for number, pkey in self.table.as_of(self.behaviour.sweep_s).items():
                lines += _entries(number, pkey)
            self.sm.write("\n".join([*lines, ""]))

    def _put(self, number: int, after: PKey | None) -> None:
        super()._put(number, after)
        if self.behaviour.sweep_s:
            asyncio.get_running_loop().call_later(self.behaviour.sweep_s + 0.01, self.publish)
        else:
            self.publish()


def _entries(number: int, pkey: PKey) -> Iterator[str]:
    """Write an entry for each member. OpenSM merges them, and `indx0` covers only its own entry's ports."""
    for member in pkey.members.values():
        flags = ", ipoib" * pkey.ip_over_ib + ", indx0" * member.index0
        yield f"pkey{number:x}={number:#x}{flags} : {member.guid:#018x}={member.membership} ;"
