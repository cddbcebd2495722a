"""Draft a site document. Nothing is stored, no device is written to, and only the draft's own addresses are dialled."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager

from pydantic import ValidationError

from fabricmgr.control.fencing.readers import dial
from fabricmgr.control.site.documents import check_drivers
from fabricmgr.domain import onboarding
from fabricmgr.domain.devices import ControllerReader, DeviceError, RackSurvey, SubnetReader
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.onboarding import HGX_GPUS, TRAY_GPUS, Hosts, PlainHost, Seat
from fabricmgr.domain.sheets import SheetError, write_sheet
from fabricmgr.domain.trays import is_nameless, placeholder
from fabricmgr.models.base import explain, validated
from fabricmgr.models.onboarding import Draft
from fabricmgr.models.site import Host, Node, Rack, Site, Subnet
from fabricmgr.settings import Settings

AT_ONCE = 64


def controller(settings: Settings, rack: Rack) -> AbstractAsyncContextManager[ControllerReader]:
    assert rack.controller
    return dial(settings, "rack", rack.controller, rack.credentials, rack.server_name)


def subnet_manager(settings: Settings, subnet: Subnet) -> AbstractAsyncContextManager[SubnetReader]:
    return dial(settings, "subnet", subnet.url, subnet.credentials, subnet.server_name)


async def discover(settings: Settings, outline: Site) -> Draft:
    """Give each rack that has no nodes one for each of its trays. No controller knows its hosts' names."""
    check_drivers(outline)
    warnings: list[str] = []
    surveys, failures = await _survey(settings, (rack for rack in outline.racks if not rack.nodes))
    warnings += [f"{name} has no trays in the draft, since it cannot be read: {why}" for name, why in failures.items()]
    await _hosts(settings, outline, warnings)
    return _draft(outline, _with_trays(outline.racks, surveys), sorted(warnings))


async def _survey(settings: Settings, racks: Iterable[Rack]) -> tuple[dict[str, RackSurvey], dict[str, DeviceError]]:
    """What each rack's controller lists, and why the others cannot be read."""
    slots, surveys, failures = asyncio.Semaphore(AT_ONCE), {}, {}

    async def read(rack: Rack) -> None:
        try:
            async with slots, controller(settings, rack) as driver:
                surveys[rack.name] = await driver.survey()
        except DeviceError as error:
            failures[rack.name] = error

    await asyncio.gather(*(read(rack) for rack in racks if rack.controller))
    return surveys, failures


def _with_trays(racks: Sequence[Rack], surveys: Mapping[str, RackSurvey]) -> list[Rack]:
    return [
        rack.model_copy(update={"nodes": list(_placeholders(rack, surveys[rack.name]))})
        if rack.name in surveys and not rack.nodes
        else rack
        for rack in racks
    ]


def _placeholders(rack: Rack, survey: RackSurvey) -> Iterator[Node]:
    gpus: dict[tuple[int, int], int] = defaultdict(int)
    for gpu in survey.gpus:
        gpus[gpu.chassis, gpu.tray] = max(gpus[gpu.chassis, gpu.tray], gpu.index + 1)
    several = len({chassis for chassis, _ in gpus}) > 1
    for chassis, tray in sorted(gpus):
        place = chassis if several else None
        yield Node(name=placeholder(rack.name, place, tray), tray=tray, chassis=place, hcas=[[]] * max(gpus.values()))


def nameless(rack: Rack, node: Node) -> bool:
    return is_nameless(node.name, rack.name, node.chassis, node.tray, has_ports=any(node.hcas))


async def import_sheet(settings: Settings, draft: Site, sheet: str) -> Draft:
    """Name the draft's trays. Ports come from the sheet, else stay as they are, else come from UFM's descriptions."""
    check_drivers(draft)
    warnings: list[str] = []
    try:
        seats, hosts, plain = await asyncio.to_thread(onboarding.read, sheet)
        hint = " Check that it counts trays from 0." if seats else ""
        if hosts:
            surveys, failures = await _survey(settings, draft.racks)
            draft = draft.model_copy(update={"racks": _with_trays(draft.racks, surveys)})
            seats, unplaced = await asyncio.to_thread(onboarding.find_seats, hosts, surveys)
            warnings += [f"{name} cannot be read: {why}" for name, why in sorted(failures.items())] + unplaced
            if not seats:
                raise SheetError(" ".join(["No host was found in a tray.", *(w.rstrip(".") + "." for w in warnings)]))
        placed = await asyncio.to_thread(_seat, draft, seats)
        for_services = {guid for nodes in placed.values() for node in nodes for guid in node.service_ports}
        if plain:
            draft = draft.model_copy(update={"hosts": await _plain_hosts(settings, draft, plain, warnings)})
    except SheetError as error:
        raise Rejected("invalid_request", str(error)) from None
    named = {seat.row["host"]: seat for seat in seats}
    everyone = [(rack, node) for rack in draft.racks for node in placed[rack.name]]
    if unnamed := {node.name for rack, node in everyone if nameless(rack, node) and node.name not in named}:
        warnings.append(f"The sheet names no host for {some(sorted(unnamed))}.{hint}")
    if portless := [node for _, node in everyone if node.name not in unnamed and not any(node.hcas) and draft.subnets]:
        warnings += _fill_ports(portless, await _hosts(settings, draft, warnings, for_services), named)
    return _draft(draft, [rack.model_copy(update={"nodes": placed[rack.name]}) for rack in draft.racks], warnings)


def _seat(draft: Site, seats: Sequence[Seat]) -> dict[str, list[Node]]:
    """Each rack's nodes, with the sheet's in their places."""
    racks = {rack.name.lower(): rack for rack in draft.racks}
    places = {rack.name: {_place(node): node.model_copy() for node in rack.nodes} for rack in draft.racks}
    lines: dict[object, int] = {}
    for seat in seats:
        row = seat.row
        if (rack := racks.get(row["rack"].lower())) is None:
            raise row.error("rack", f"is not in the site document, which has {some(r.name for r in draft.racks)}")
        if bool(rack.controller) != (seat.tray is not None):
            raise row.error("tray", "must be given in a rack with a controller, and left empty for an HGX node")
        one_chassis = rack.nodes and rack.nodes[0].chassis is None
        try:
            chassis, service_ports = None if one_chassis else seat.chassis, list(seat.service_ports)
            node = Node(name=row["host"], tray=seat.tray, chassis=chassis, hcas=seat.hcas, service_ports=service_ports)
        except ValidationError as error:
            raise SheetError(f"Line {row.line}, {explain(error.errors())}.") from None
        for column, key in (("host", node.name.lower()), ("tray", (rack.name, _place(node)))):
            if lines.setdefault(key, row.line) != row.line:
                raise row.error(column, f"is on line {lines[key]} too")
        old = places[rack.name].get(_place(node))
        if rack.controller and rack.nodes and old is None:
            first, last = min(each.tray or 0 for each in rack.nodes), max(each.tray or 0 for each in rack.nodes)
            hint = "" if one_chassis else " in each `chassis`"
            raise row.error("tray", f"is not a tray of {rack.name}, whose controller counts {first} to {last}{hint}")
        gpus = len(old.hcas) if old and old.hcas else TRAY_GPUS if rack.controller else len(node.hcas) or HGX_GPUS
        if node.hcas and len(node.hcas) != gpus:
            raise row.error("host", f"has {gpus} GPUs, and the sheet gives ports for {len(node.hcas)}")
        if old and old.name.lower() == node.name.lower():
            node.hcas, node.service_ports = node.hcas or old.hcas, node.service_ports or old.service_ports
        node.hcas = node.hcas or [[] for _ in range(gpus)]
        places[rack.name][_place(node)] = node
    return {name: [nodes[place] for place in sorted(nodes)] for name, nodes in places.items()}


async def _plain_hosts(settings: Settings, draft: Site, rows: Sequence[PlainHost], warnings: list[str]) -> list[Host]:
    """The draft's hosts without GPUs, with the sheet's among them. Raises `SheetError`."""
    hosts = {host.name.lower(): host for host in draft.hosts}
    for_services = {guid for each in rows for guid in each.service_ports}
    listed = Hosts([]) if all(each.ports for each in rows) else await _hosts(settings, draft, warnings, for_services)
    lines: dict[str, int] = {}
    matched = []
    for each in rows:
        row, name = each.row, each.row["host"]
        if lines.setdefault(name.lower(), row.line) != row.line:
            raise row.error("host", f"is on line {lines[name.lower()]} too")
        old = hosts.get(name.lower())
        try:
            ports = each.ports or (old.ports if old else listed.hcas(name, 1)[0])
            service_ports = each.service_ports or (old.service_ports if old else [])
            hosts[name.lower()] = Host(name=name, ports=ports, service_ports=service_ports)
        except onboarding.Unclear as why:
            raise row.error("host", f"needs its `host ports`, since {why}") from None
        except ValidationError as error:
            raise SheetError(f"Line {row.line}, {explain(error.errors())}.") from None
        matched += [] if each.ports or old else [name]
    if matched:
        warnings.append(
            f"The ports of {some(matched)} were matched by the names that hosts give themselves. Check them, and "
            "give any that are for storage as `service ports`."
        )
    return list(hosts.values())


def _place(node: Node) -> tuple[int, int, str]:
    return node.chassis or 0, node.tray or 0, node.name.lower() if node.tray is None else ""


def _fill_ports(nodes: Sequence[Node], hosts: Hosts, seats: Mapping[str, Seat]) -> Iterator[str]:
    unclear: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        order = seats[node.name].pci_order if node.name in seats else ()
        whole = sorted(order) == list(range(len(node.hcas)))
        try:
            node.hcas = hosts.hcas(node.name, len(node.hcas), order if whole else ())
        except onboarding.Unclear as why:
            unclear[str(why)].append(node.name)
    yield from (f"No ports for {some(names)}: {why}. Give them in the sheet." for why, names in unclear.items())
    if found := [node for node in nodes if any(node.hcas)]:
        yield (
            f"The ports of {len(found)} hosts were matched by the names that hosts give themselves, in adapter order. "
            "Check them against your inventory if tenants have had root there, or if you will split trays."
        )
        usual = Counter(len(node.hcas[0]) for node in found).most_common(1)[0][0]
        if odd := [node.name for node in found if len(node.hcas[0]) != usual]:
            yield f"Most GPUs have {usual} ports, but not those of {some(odd)}."
        if odd := hosts.unlike_the_rest([node.name for node in found]):
            yield f"The adapters of {some(odd)} are not named as on the other hosts. Check that each serves a GPU."
        doubts: dict[str, list[str]] = defaultdict(list)
        for node in found:
            if doubt := hosts.doubt(node.name, len(node.hcas)):
                doubts[doubt].append(node.name)
        for doubt, names in doubts.items():
            yield f"The order of the ports of {some(names)} is a guess: {doubt}. Give them in the sheet to split trays."


async def _hosts(settings: Settings, site: Site, warnings: list[str], without: Set[str] = frozenset()) -> Hosts:
    """Each host's ports, if every subnet answers. Otherwise half of a GPU's ports would pass for all."""
    surveys = []
    for subnet in site.subnets:
        try:
            async with subnet_manager(settings, subnet) as driver:
                surveys.append((await driver.survey()).ports)
        except DeviceError as error:
            warnings.append(f"{subnet.name} cannot be read: {error}")
    return Hosts(surveys if len(surveys) == len(site.subnets) else [], without)


def _draft(outline: Site, racks: Sequence[Rack], warnings: list[str]) -> Draft:
    site = validated(Site, {**dict(outline), "racks": [dict(rack) for rack in racks]})
    return Draft(site=site, sheet=write_sheet(_sheet_rows(site)), warnings=warnings)


def _sheet_rows(site: Site) -> list[Sequence[object]]:
    """The site as `import_sheet` reads it. The columns for hosts and service ports appear only if it has some."""
    nodes = [(rack, node) for rack in site.racks for node in rack.nodes]
    width = max((len(node.hcas) for _, node in nodes), default=0)
    extended = site.hosts or any(node.service_ports for _, node in nodes)
    header = ["rack", "chassis", "tray", "host", *(f"gpu{index}" for index in range(width))]
    rows: list[Sequence[object]] = [header + (["gpus", "host ports", "service ports"] if extended else [])]
    for rack, node in nodes:
        host = "" if nameless(rack, node) else node.name
        tray = "" if node.tray is None else node.tray
        more = [*[""] * (width - len(node.hcas) + 2), " ".join(node.service_ports)] if extended else []
        rows.append((rack.name, node.chassis or "", tray, host, *map(" ".join, node.hcas), *more))
    for each in site.hosts:
        rows.append(("none", "", "", each.name, *[""] * width, 0, " ".join(each.ports), " ".join(each.service_ports)))
    return rows
