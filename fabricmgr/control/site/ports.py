"""Ask the subnets about ports, before the site document is given them."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence, Set
from functools import partial
from typing import TypeVar

from fabricmgr.control.evidence.readings import inspect
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.domain.devices import DeviceError, Member, PortReading
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import DeviceRecord
from fabricmgr.models.succession import ReplacedPorts
from fabricmgr.store.database import Database
from fabricmgr.store.site import devices, nodes

T = TypeVar("T")


async def surveys(readers: Readers) -> dict[int, Sequence[PortReading]]:
    """The ports that each subnet lists now, by the subnet's id."""
    found = await _ask_subnets(readers.database, lambda subnet: readers.subnet_manager(subnet).survey())
    return {subnet.id: survey.ports for subnet, survey in found}


async def listed(readers: Readers) -> Set[Member]:
    """It is empty only for a site without subnets."""
    return {port.guid for ports in (await surveys(readers)).values() for port in ports}


async def check_listed(readers: Readers, node: str, guids: Set[Member]) -> None:
    if (on_fabric := await listed(readers)) and (unseen := sorted(guids - on_fabric)):
        raise Rejected("no_ports", f"No UFM lists port {some(unseen)} of {node}. Check its GUID and cable.")


async def check_in_no_other_pkey(readers: Readers, guids: Collection[Member], tenant_id: int | None = None) -> None:
    """Refuse ports that are in any PKey but that tenant's. UFM allows that, and no reconciler watches them yet."""
    for subnet, inspection in await _ask_subnets(readers.database, partial(inspect, readers)):
        if subnet.mode != "manage":  # Its PKeys may be waiting to be adopted.
            continue
        found = inspection.comparison
        others = (seen for fence, seen in (*found.ours, *found.changed) if seen and fence.tenant_id != tenant_id)
        for pkey in (*found.foreign, *others):
            if taken := sorted(pkey.members.intersection(guids)):
                where = f"{subnet.spell(pkey.number)} of {subnet.name}"
                raise Rejected("site_conflict", f"Port {some(taken)} is in {where}. Take it out first.")


async def listed_for(readers: Readers, replaced: Iterable[ReplacedPorts]) -> Set[Member]:
    """As `listed`. A subnet that is down is no obstacle if it did not list the ports that are to go."""
    try:
        return await listed(readers)
    except Rejected:
        async with readers.database.statements() as db:
            if await nodes.any_listed(db, [guid for each in replaced for guid in each.lost]):
                raise
    return set()


def check_none_set_back(replaced: Iterable[ReplacedPorts], on_fabric: Set[Member]) -> None:
    """Refuse ports that no UFM lists in place of ones that it does, as a file from before a tray's repair has."""
    faults = [
        f"{each.node} would get {some(unseen, 4)}, which no UFM lists, in place of {some(real, 4)}, which one does"
        for each in replaced
        if (unseen := sorted(each.gained - on_fabric)) and (real := sorted(each.lost & on_fabric))
    ]
    if faults:
        advice = "If the file is from before a repair, update it from `fabricmgr site show`"
        raise Rejected("site_conflict", f"Nothing was changed: {some(faults, 3)}. {advice}.")


async def _ask_subnets(database: Database, ask: Callable[[DeviceRecord], Awaitable[T]]) -> list[tuple[DeviceRecord, T]]:
    async with database.statements() as db:
        subnets = await devices.with_subnets(db, [])
    found = []
    for subnet in sorted(subnets.values(), key=lambda subnet: subnet.name):
        try:
            found.append((subnet, await ask(subnet)))
        except DeviceError as error:
            raise Rejected("device_unavailable", f"{subnet.name} cannot be asked for the ports: {error}") from None
    return found
