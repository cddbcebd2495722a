"""A node's health, from what each source says of it. A node is unhealthy while any source says so."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from fabricmgr.domain.trays import SeenGpu

CONTROLLER = "controller"  # a rack's controller, of a tray or its GPUs
PORTS = "ports"  # a subnet manager, of the GPUs' ports
ALERTMANAGER = "alertmanager"
TENANT = "tenant"  # the admin of the tenant that has the tray
READINGS = (CONTROLLER, PORTS)
"""The sources that our reconcilers read. No request can speak for them."""

FLAPS = 3
"""A node flaps if it fails this many times within `STEADY_S`."""
_NO_FAULT = ("healthy", "unknown")

RepairPolicy: TypeAlias = Literal["manual", "auto"]


class Verdict(NamedTuple):
    """What one source says of one node."""

    node_id: int
    source: str
    reason: str | None  # None if the node is healthy
    indices: list[int] | None = None  # the GPUs at fault, unless it is the whole tray
    key: str = ""  # Tells apart one source's failures. A healthy verdict without one ends them all.


def of_controller(node_id: int, tray_health: str, gpus: Iterable[SeenGpu]) -> Verdict:
    """Judge a tray by its controller's reading. One that the controller has never listed has not failed."""
    listed = sorted((gpu for gpu in gpus if gpu.uid), key=lambda gpu: gpu.index)
    if faulty := [gpu for gpu in listed if gpu.health not in _NO_FAULT]:
        reason = ", ".join(f"GPU {gpu.index}: {gpu.health.replace('_', ' ')}" for gpu in faulty)
        return Verdict(node_id, CONTROLLER, reason, [gpu.index for gpu in faulty])
    failed = listed and tray_health not in _NO_FAULT
    return Verdict(node_id, CONTROLLER, f"tray: {tray_health}" if failed else None)
