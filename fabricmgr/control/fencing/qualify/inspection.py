"""Read the devices of the named trays, refuse trays that are in use, and work out what the trials may touch."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import cast

from fabricmgr.control.fencing.qualify.bench import trusted_listing
from fabricmgr.control.fencing.qualify.findings import Findings, sentence
from fabricmgr.control.fencing.qualify.journal import Scope
from fabricmgr.domain import trays
from fabricmgr.domain.adoption import TRIAL_PREFIX, stem
from fabricmgr.domain.devices import (
    DEFAULT_PARTITION,
    Controller,
    Device,
    DeviceError,
    Listing,
    Member,
    Partition,
    RackSurvey,
    SubnetSurvey,
)
from fabricmgr.domain.dialects import Answer
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.witness import Witness
from fabricmgr.models.site import Node, Rack, Site, Subnet
from fabricmgr.models.sitediff import address
from fabricmgr.settings import Settings

MOST_NODES = 8
_INVENTED = "no host"
_PKEYS_FOR_A_SERVER = 16  # A server takes the lowest free PKey, and must not reach ours before it has seen it.


@dataclass(slots=True)
class Subject:
    """One device, and what was read of it."""

    device: Rack | Subnet
    driver: Device
    findings: Findings
    survey: RackSurvey | SubnetSurvey | None = None
    listing: Listing | None = None
    members: dict[Member, str] = field(default_factory=dict)  # the named trays' usable GPUs or ports, with their trays
    uids: set[str] = field(default_factory=set)  # of those GPUs
    scope: Scope | None = None
    witness: Witness | None = None

    @property
    def default(self) -> Partition | None:
        """A rack's factory default partition."""
        listed = self.listing.partitions if self.listing and isinstance(self.device, Rack) else ()
        return next((each for each in listed if each.number == DEFAULT_PARTITION), None)

    @property
    def in_default(self) -> frozenset[Member]:
        return self.default.members.intersection(self.members) if self.default else frozenset()

    def halves(self) -> tuple[frozenset[Member], frozenset[Member]]:
        members = sorted(self.members)
        return frozenset(members[: len(members) // 2]), frozenset(members[len(members) // 2 :])

    @property
    def has_tenants(self) -> bool:
        """Whether a fabricmgr server has partitions there."""
        return self.listing is not None and any(stem(each.name) for each in self.listing.partitions)


def choose(site: Site, names: Sequence[str]) -> list[Node]:
    known = {node.name.lower(): node for rack in site.racks for node in rack.nodes}
    if unknown := [name for name in names if name.lower() not in known]:
        raise Rejected("unknown_node", f"The site file has no node called {some(unknown)}.")
    if not 0 < len(names) <= MOST_NODES:
        raise Rejected("invalid_request", f"Name 1 to {MOST_NODES} idle trays, not {len(names)}. Two are enough.")
    return [known[name.lower()] for name in names]


def devices_of(site: Site, nodes: Sequence[Node]) -> list[Rack | Subnet]:
    """Their racks and every subnet, since only a subnet can say whether a port is on it."""
    racks = [rack for rack in site.racks if rack.controller and any(node in nodes for node in rack.nodes)]
    if not racks and not site.subnets:
        raise Rejected("invalid_request", "These nodes have no controller and the site no subnet: nothing to try.")
    return [*racks, *site.subnets]


def ports_of(nodes: Sequence[Node]) -> dict[Member, str]:
    return {guid: node.name for node in nodes for guids in node.hcas for guid in guids}


async def inspect(subjects: Sequence[Subject], site: Site, nodes: Sequence[Node], settings: Settings) -> bool:
    """Read each device afresh, and return whether all could be. Raise `Rejected` if a tray is not fit for trials."""
    await asyncio.gather(*(_read(subject, settings) for subject in subjects))
    faults: list[str] = []
    for subject in subjects:
        if isinstance(subject.device, Rack) and isinstance(subject.survey, RackSurvey):
            faults += _find_gpus(subject, subject.device, subject.survey, nodes)
        faults += _in_use(subject, nodes)
    if faults:
        raise Rejected("gpu_unavailable", f"{some(faults)}. Nothing was tried. Name trays that are idle and healthy.")
    if unread := [subject.device.name for subject in subjects if subject.listing is None]:
        for subject in subjects:
            subject.findings.stopped = f"{some(unread)} cannot be read, so the trays are not known to be idle."
        return False
    _find_ports([subject for subject in subjects if isinstance(subject.device, Subnet)], site, nodes)
    return True


async def _read(subject: Subject, settings: Settings) -> None:
    subject.survey, subject.listing, subject.members = None, None, {}
    started = time.monotonic()
    try:
        try:
            survey = await cast(Controller, subject.driver).survey()
        finally:  # A survey is the longest read, and one that timed out says most about the timeout.
            subject.findings.samples["read"].append(time.monotonic() - started)
        subject.survey, subject.listing = survey, await trusted_listing(subject.driver, settings, subject.findings)
    except DeviceError as error:
        subject.findings.judge("ready", False, sentence(error))
    else:
        subject.findings.version = survey.version
        subject.findings.judge("ready", True)


def _find_gpus(subject: Subject, rack: Rack, survey: RackSurvey, nodes: Sequence[Node]) -> list[str]:
    places = [trays.Tray(at, node.name, node.chassis, node.tray or 0, "") for at, node in enumerate(rack.nodes)]
    matched, faults = trays.match(places, [], survey), []
    for tray in (tray for tray in places if rack.nodes[tray.node_id] in nodes):
        gpus = [gpu for gpu in matched.gpus.values() if gpu.node_id == tray.node_id]
        subject.members |= {gpu.location: tray.node for gpu in gpus if gpu.location}
        subject.uids |= {gpu.uid for gpu in gpus if gpu.uid}
        if not gpus:
            faults.append(f"{rack.name} lists no GPUs for {tray.node} (check its `tray` and `chassis`)")
        faults += [f"{tray.node}:{gpu.index} is not healthy ({gpu.health})" for gpu in gpus if gpu.health != "healthy"]
    if "missing" in matched.tray_health.values():
        absent = Answer("missing", "A tray of the site file is left out of the list of GPUs.")
    else:
        absent = Answer(None, "No tray is absent.")
    subject.findings.variants["absent_gpus"] = absent
    return faults


def _in_use(subject: Subject, nodes: Sequence[Node]) -> Iterator[str]:
    device = subject.device
    members = subject.members if isinstance(device, Rack) else ports_of(nodes)
    harmless = {DEFAULT_PARTITION} if isinstance(device, Rack) else _shared(device)
    for partition in subject.listing.partitions if subject.listing else ():
        if partition.number not in harmless and (held := {members[each] for each in partition.members & set(members)}):
            what = f"partition {partition.number}" if isinstance(device, Rack) else f"PKey {partition.number:#x}"
            if (partition.name or "").startswith(TRIAL_PREFIX):
                why = "a trial whose journal is not here: run `qualify --clean-up` where it began, or delete it by hand"
            else:
                why = partition.name or "unnamed"
            yield from (f"{tray} is in use, in {what} of {device.name} ({why})" for tray in sorted(held))


def _find_ports(subnets: Sequence[Subject], site: Site, nodes: Sequence[Node]) -> None:
    ours = ports_of(nodes)
    listed = [{port.guid: port.up for port in cast(SubnetSurvey, each.survey).ports} for each in subnets]
    unlisted = set(ports_of([node for rack in site.racks for node in rack.nodes])).difference(*listed)
    for subject, up in zip(subnets, listed, strict=True):
        subject.members = {guid: tray for guid, tray in ours.items() if up.get(guid)}
        if ours:
            bad = [f"{guid} of {tray}" for guid, tray in ours.items() if guid in unlisted or up.get(guid) is False]
            subject.findings.judge("ports_listed", not bad, f"Down or not listed: {some(bad)}.")
        if not all(up.values()):
            down = Answer("listed", "A port that is down is listed as such.")
        elif unlisted:
            down = Answer("missing", f"{min(unlisted)} is not listed: it is down, or the site file has it wrong.")
        else:
            down = Answer(None, "No port is down.")
        subject.findings.variants["down_ports"] = down


def plan(subject: Subject, run: str, booked_pkeys: Set[int] | None) -> None:
    """Give the subject its scope, or the reason why it has none. `booked_pkeys` are a server's, if there is one."""
    device, listing = subject.device, cast(Listing, subject.listing)
    found = {partition.number: partition for partition in listing.partitions}
    members = dict(subject.members)
    if isinstance(device, Rack):
        spare = [number for number in range(DEFAULT_PARTITION - 256, DEFAULT_PARTITION) if number not in found]
        count = 2
        lack = len(found) + count > cast(RackSurvey, subject.survey).max_partitions and "room for two partitions"
    else:
        low, high = (int(end, 16) for end in device.pkey_range)
        spare = sorted(set(range(low, high + 1)).difference(found, _shared(device), booked_pkeys or ()))
        spare = spare[0 if booked_pkeys is None else _PKEYS_FOR_A_SERVER :][-256:]
        count, lack = 1, not spare and "a spare PKey in its `pkey_range`"
        members[_invented_guid()] = _INVENTED
    if len(subject.members) < 2:
        lack = "two GPUs of these trays" if isinstance(device, Rack) else "two ports of these trays that are up"
    if lack:
        subject.findings.stopped = f"No write was tried, for want of {lack}."
        return
    # Chance keeps two runs on different machines apart.
    numbers = secrets.SystemRandom().sample(spare, count)
    subject.scope = Scope(
        device=device.name,
        kind=subject.findings.kind,
        address=address(device) or "",
        domain_uuid=listing.domain_uuid,
        partitions={number: f"{TRIAL_PREFIX}{run}_{number}" for number in numbers},
        members=members,
        borrowed=subject.in_default,
        default_by_uid=bool(subject.default and subject.default.by_uid),
        shared_pkeys=frozenset() if isinstance(device, Rack) else _shared(device),
    )


def invented_port(members: Mapping[Member, str]) -> Member:
    return next(member for member, tray in members.items() if tray == _INVENTED)


def _invented_guid() -> Member:
    """A GUID that no maker assigns, with which to learn how the subnet takes a port that it does not know."""
    return f"0x02{secrets.token_hex(7)}"


def _shared(subnet: Subnet) -> frozenset[int]:
    return frozenset(int(pkey, 16) for pkey in subnet.shared_pkeys)
