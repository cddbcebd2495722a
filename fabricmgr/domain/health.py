"""A node's health, from what each source says of it. A node is unhealthy while any source says so."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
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
MAX_STANDING = 64
"""How many sources may call one node unhealthy at once."""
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


def what_changes(standing: Sequence[Verdict], verdicts: Iterable[Verdict]) -> list[Verdict]:
    """The verdicts that begin, reword or end a failure, one for each failure. Of two on the same, the later counts."""
    failures: dict[tuple[int, str], dict[str, Verdict]] = defaultdict(dict)
    for each in standing:
        failures[each.node_id, each.source][each.key] = each
    changes = []
    for verdict in {(each.node_id, each.source, each.key): each for each in verdicts}.values():
        known = failures[verdict.node_id, verdict.source]
        if verdict.reason is None:
            changes += [verdict._replace(key=key) for key in known if verdict.key in ("", key)]
        elif verdict != known.get(verdict.key):
            changes.append(verdict)
    return changes
