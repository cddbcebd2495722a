"""What the simulated devices hold, by their own account and not fabricmgr's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich.padding import Padding
from rich.text import Text

from fabricmgr.cli import output
from fabricmgr.client.hostlist import fold_gpus
from fabricmgr.models.tenants import NodeGpus

COLOURS = {"blue": "dodger_blue1", "gold": "gold3"}
TRAYS_DRAWN = 3


@dataclass(frozen=True, slots=True)
class Holdings:
    """The simulator's `state`, of two racks and the subnet `compute`."""

    state: Mapping[str, Any]

    @property
    def subnet(self) -> Mapping[str, Any]:
        return dict(self.state["subnets"]["compute"])

    def partitions(self) -> list[tuple[str, str]]:
        """The owner and the GPUs of each NVLink partition, in order."""
        racks = self.state["racks"].values()
        return sorted((_owner(each), _gpus(each)) for rack in racks for each in rack["partitions"])

    def pkeys(self) -> list[tuple[str, set[str]]]:
        """The owner and the port GUIDs of each PKey but the default one."""
        return [(_owner(each), set(each["members"])) for each in self.subnet["pkeys"].values()]

    def default_pkey(self) -> object:
        return self.subnet["default_membership"], self.subnet["default_members"]

    def show(self) -> None:
        rows: list[tuple[object, ...]] = []
        for name, rack in self.state["racks"].items():
            heading: tuple[object, ...] = (output.text(name, "bold"), _picture(name, rack["partitions"]))
            for each in rack["partitions"]:
                rows.append((*heading, f"partition {each['id']}", _tag(each), _gpus(each)))
                heading = (" ", " ")
        default = f"every port, {self.subnet['default_membership']}"
        rows.append((output.text("UFM", "bold"), " ", "PKey 0x7fff", output.text("default", "dim"), default))
        for number, each in self.subnet["pkeys"].items():
            rows.append((" ", " ", f"PKey {number}", _tag(each), _gpus(each)))
        output.out.print(Padding(output.grid([""] * 5, rows), (0, 0, 0, 2), expand=False))


def _owner(fence: Mapping[str, Any]) -> str:
    return str(fence["name"]).removeprefix("fm_").rpartition("_")[0] or str(fence["name"])


def _tag(fence: Mapping[str, Any]) -> Text:
    return output.text(_owner(fence), COLOURS.get(_owner(fence), ""))


def _gpus(fence: Mapping[str, Any]) -> str:
    nodes = groupby(sorted(fence["gpus"]), key=itemgetter(0))
    return fold_gpus(NodeGpus(node=node, indices=[index for _, index in gpus]) for node, gpus in nodes)


def _picture(rack: str, partitions: Iterable[Mapping[str, Any]]) -> Text:
    owners = {(node, index): _owner(each) for each in partitions for node, index in each["gpus"]}

    def mark(owner: str | None) -> Text:
        return output.text(owner[0].upper(), f"bold {COLOURS.get(owner, '')}") if owner else Text("·", "dim")

    nodes = (f"r{rack.removeprefix('rack')}-n{tray:02}" for tray in range(1, TRAYS_DRAWN + 1))
    return Text(" ").join(Text().join(mark(owners.get((node, index))) for index in range(4)) for node in nodes)
