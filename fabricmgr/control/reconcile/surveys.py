"""Keep the stored GPUs, trays and ports in step with what the devices report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fabricmgr.control.site import health
from fabricmgr.domain import trays
from fabricmgr.domain.devices import AnotherRack, Member, RackSurvey, Refused, SubnetSurvey
from fabricmgr.domain.errors import some
from fabricmgr.domain.health import Verdict, of_controller
from fabricmgr.domain.inventory import UNHEALTHY_CONTROLLER, DeviceRecord
from fabricmgr.domain.trays import SeenGpu
from fabricmgr.models.filters import Severity
from fabricmgr.store.database import Tx
from fabricmgr.store.events import events
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.reconcile import hardware
from fabricmgr.store.site.health import of_ports


async def store_rack(tx: Tx, rack: DeviceRecord, survey: RackSurvey, steady_s: float) -> frozenset[Member]:
    """Store a rack's GPUs and trays, and return the locations of missing GPUs. Raises `Refused` for another rack."""
    nodes = await hardware.trays(tx, rack.id)
    known, holders = await hardware.gpus(tx, rack.id)
    unhealthy = survey.health in UNHEALTHY_CONTROLLER
    if survey.health != (rack.health or "healthy"):
        detail = f"{rack.name}'s controller reports itself {survey.health.replace('_', ' ')}."
        severity: Severity = "error" if unhealthy else "info" if survey.health == "healthy" else "warning"
        await events.append(
            tx, [NewEvent("device.health", detail, severity, device=rack.name, data={"now": survey.health})]
        )
    if unhealthy:  # Nothing else that it says can be relied on, its identity included.
        await hardware.set_controller_health(tx, rack.id, survey.health)
        return frozenset(gpu.location for gpu in known if gpu.health == "missing" and gpu.location)
    matched = trays.match(nodes, known, survey)
    before = {(gpu.node_id, gpu.index): gpu for gpu in known}

    why = trays.why_another_rack(rack.domain_uuid, known, survey)
    if other := await hardware.rack_answering_to(tx, rack.id, survey):
        why = f"the controller at its address is {other}'s"
    if why:
        raise AnotherRack(f"{why}. Nothing is written to it: correct its address, or run `fabricmgr trust {rack.name}`")
    if moved := sorted({key[0] for key in holders if before[key].location != matched.gpus[key].location}):
        trays_moved = some(node.node for node in nodes if node.node_id in moved)
        raise Refused(f"the controller puts {trays_moved} in other slots. Release them with `--abandon {rack.name}`")

    await hardware.set_rack(tx, rack.id, survey, matched.warnings)
    if changed := [gpu for key, gpu in matched.gpus.items() if gpu != before.get(key)]:
        await hardware.set_gpus(tx, rack.id, changed)
        names = {node.node_id: node.node for node in nodes}
        await events.append(tx, _gpu_news(rack, changed, before, holders, names))
    if any(node.health != matched.tray_health[node.node_id] for node in nodes):
        await hardware.set_tray_health(tx, matched.tray_health)
    await health.record(tx, _verdicts(matched), steady_s)
    return frozenset(gpu.location for gpu in matched.gpus.values() if gpu.health == "missing" and gpu.location)


def _verdicts(matched: trays.Matched) -> list[Verdict]:
    gpus: dict[int, list[SeenGpu]] = defaultdict(list)
    for gpu in matched.gpus.values():
        gpus[gpu.node_id].append(gpu)
    return [of_controller(node_id, tray, gpus[node_id]) for node_id, tray in matched.tray_health.items()]


def _gpu_news(
    rack: DeviceRecord,
    changed: Sequence[SeenGpu],
    before: Mapping[tuple[int, int], SeenGpu],
    holders: Mapping[tuple[int, int], int],
    names: Mapping[int, str],
) -> list[NewEvent]:
    """One event for each tray and tenant, and none for a healthy GPU's first reading."""
    groups: dict[tuple[str, str, int | None], list[int]] = defaultdict(list)
    former: dict[str, dict[str, str]] = defaultdict(dict)  # Search finds a replaced GPU by these.
    for gpu in changed:
        key = gpu.node_id, gpu.index
        was = before.get(key)
        if was and was.uid and was.uid != gpu.uid:
            groups[names[gpu.node_id], "replaced", holders.get(key)].append(gpu.index)
            former[names[gpu.node_id]][str(gpu.index)] = was.uid
        elif gpu.health != (was.health if was and was.health != "unknown" else "healthy"):
            groups[names[gpu.node_id], gpu.health, holders.get(key)].append(gpu.index)
    return [
        NewEvent(
            "gpu.replaced" if what == "replaced" else "gpu.health",
            f"{node}:{','.join(map(str, sorted(indices)))}: {what.replace('_', ' ')}.",
            "info" if what == "healthy" else "warning",
            tenant_id,
            rack.name,
            data={"node": node, "indices": sorted(indices), "now": what}
            | ({"former_uids": former[node]} if what == "replaced" else {}),
        )
        for (node, what, tenant_id), indices in groups.items()
    ]


async def store_subnet(tx: Tx, subnet: DeviceRecord, survey: SubnetSurvey, steady_s: float) -> frozenset[Member]:
    """Store a subnet's ports, and return those that UFM does not list."""
    news = [
        NewEvent(
            "port.up" if row.up else "port.down",
            f"{row.node}: {some(row.guids)} {'up again' if row.up else 'down'}.",
            "info" if row.up else "warning",
            row.tenant_id,
            subnet.name,
            data={"node": row.node, "guids": row.guids},
        )
        for row in await hardware.set_ports(tx, subnet.id, survey)
    ]
    await events.append(tx, news)
    if any(port.up for port in survey.ports):  # A list with no port up speaks of the subnet manager, not of trays.
        await health.record(tx, await of_ports(tx, subnet.id), steady_s)
    return await hardware.unlisted_ports(tx, subnet.id)
