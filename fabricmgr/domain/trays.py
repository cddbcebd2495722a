"""Tie what a controller lists to the hosts of the site document, and notice when it is not the rack we know."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fabricmgr.domain.devices import Member, RackSurvey
from fabricmgr.domain.errors import some


@dataclass(frozen=True, slots=True)
class Tray:
    node_id: int
    node: str
    chassis: int | None
    tray: int
    health: str


@dataclass(frozen=True, slots=True)
class SeenGpu:
    node_id: int
    index: int
    location: Member | None
    uid: str | None
    health: str


@dataclass(frozen=True, slots=True)
class Matched:
    gpus: Mapping[tuple[int, int], SeenGpu]
    tray_health: Mapping[int, str]
    warnings: Sequence[str]


def placeholder(rack: str, chassis: int | None, tray: int | None) -> str:
    """What a draft calls a tray until it learns the host's name."""
    return f"{rack}{f'-c{chassis}' if chassis else ''}-tray{tray}"


def is_nameless(node: str, rack: str, chassis: int | None, tray: int | None, *, has_ports: bool) -> bool:
    """Whether no host is known for this tray. Ports are found by a host's name, so a node that has some is real."""
    return not has_ports and node == placeholder(rack, chassis, tray)


def match(trays: Sequence[Tray], known: Iterable[SeenGpu], survey: RackSurvey) -> Matched:
    """Every GPU of the rack as it now stands. One that has vanished keeps its place and its UID."""
    cabinets = {gpu.chassis for gpu in survey.gpus}
    only = min(cabinets) if len(cabinets) == 1 else None
    node_at = {(tray.chassis or only, tray.tray): tray.node_id for tray in trays}
    gpus = {
        (gpu.node_id, gpu.index): SeenGpu(gpu.node_id, gpu.index, gpu.location, gpu.uid, "missing") for gpu in known
    }
    health = dict.fromkeys((tray.node_id for tray in trays), "missing")
    unnamed: set[tuple[int, int]] = set()
    for gpu in survey.gpus:
        if (node_id := node_at.get((gpu.chassis, gpu.tray))) is None:
            unnamed.add((gpu.chassis, gpu.tray))
        elif gpu.uid is not None:
            gpus[node_id, gpu.index] = SeenGpu(node_id, gpu.index, gpu.location, gpu.uid, gpu.health)
            health[node_id] = survey.tray_health.get((gpu.chassis, gpu.tray), "healthy")
    warnings = []
    if only is None and (vague := [tray.node for tray in trays if tray.chassis is None]):
        warnings.append(f"This domain has several chassis: give `chassis` for {some(vague)}.")
    elif absent := [tray.node for tray in trays if health[tray.node_id] == "missing"]:
        warnings.append(f"The controller lists no GPUs for {some(absent)}.")
    if unnamed:
        places = (f"tray {tray} of chassis {chassis}" for chassis, tray in sorted(unnamed))
        warnings.append(f"The site document names no host for {some(places)}.")
    return Matched(gpus, health, warnings)


def why_another_rack(pinned: str | None, known: Sequence[SeenGpu], survey: RackSurvey) -> str | None:
    if pinned not in (None, survey.domain_uuid):
        return f"the controller reports NVLink domain {survey.domain_uuid}, and this rack's is {pinned}"
    uids = {gpu.uid for gpu in known if gpu.uid}
    several_trays = len({gpu.node_id for gpu in known if gpu.uid}) > 1
    if several_trays and uids.isdisjoint(gpu.uid for gpu in survey.gpus):
        return "the controller lists none of this rack's GPUs"
    return None
