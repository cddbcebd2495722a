"""Check each device against a site document, on a connection of its own, and say how to mend what is wrong."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

from fabricmgr import certificates
from fabricmgr.control.fencing.drivers import is_own_witness
from fabricmgr.control.fencing.readers import dial
from fabricmgr.control.replica.process import Replica
from fabricmgr.control.site import documents as stored
from fabricmgr.control.site import onboarding
from fabricmgr.domain import trays
from fabricmgr.domain.devices import (
    DEFAULT_PARTITION,
    DEFAULT_PKEY,
    Cause,
    DefaultPKey,
    DeviceError,
    DeviceReader,
    Partition,
    RackSurvey,
    SubnetSurvey,
)
from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.domain.porttables import FAULTS
from fabricmgr.domain.witness import TableReading
from fabricmgr.models.onboarding import Check, Diagnosis, Status
from fabricmgr.models.site import Qos, Rack, Site, Subnet
from fabricmgr.models.sitediff import address
from fabricmgr.models.words import counted
from fabricmgr.settings import Settings, SettingsError
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import tenants as tenant_records
from fabricmgr.store.site import devices

_EXPIRY_NOTICE_DAYS = 30
_ORDER: tuple[Status, ...] = ("ok", "warning", "error")

# With any of these unsafe, root on a host can step over PKeys.
_VITAL_KEYS = {"m_key", "sm_key", "sa_key", "no_partition_enforcement"}
_SAFE_KEYS = {
    **dict.fromkeys(("m_key", "sm_key", "sa_key"), "a secret of your own"),
    **dict.fromkeys(("m_key_per_port", "randomize_sa_key", "sa_enhanced_trust_model"), "TRUE"),
    **dict.fromkeys(("m_key_protection_level", "cc_key_enable", "n2n_key_enable", "vs_key_enable"), "2"),
    "no_partition_enforcement": "FALSE",
    "allowed_sm_guids": "the GUIDs of the subnet managers' own ports",
}

_UNREADABLE = {
    Cause.CREDENTIALS: ("credentials", "Correct that variable in the server's environment, and restart the server."),
    Cause.TLS: ("tls", "Correct its certificate, `server_name` or the server's certificate files, as it says."),
    Cause.CERTIFICATE_DATES: ("tls", "Renew the certificate that is out of date, or correct the clock."),
    None: ("reachable", "Check its address, that its service is running, and any firewall in between."),
}


@dataclass(frozen=True, slots=True)
class _Manager:
    """What to call a subnet's manager, and how to close its default PKey."""

    name: str
    close_default: str


_UFM = _Manager("UFM", "Set default_membership = limited in UFM's gv.cfg, and restart UFM.")
_OPENSM = _Manager(
    "OpenSM",
    "Mend any line of its partitions file that it rejects, give 0x7fff `ALL=limited, SELF=full`, and reload OpenSM.",
)
_ANOTHER = _Manager("Its manager", "Make ports limited members of the default PKey, 0x7fff.")
_MANAGERS = {"http": _UFM, "https": _UFM, "opensm+http": _OPENSM, "opensm+https": _OPENSM}


class _Chart:
    """One device's checks."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.checks: list[Check] = []

    def ok(self, check: str, detail: str) -> None:
        self.checks.append(Check(device=self.device, check=check, status="ok", detail=detail))

    def found(self, check: str, status: Status, detail: str, fix: str) -> None:
        self.checks.append(Check(device=self.device, check=check, status=status, detail=detail, fix=fix))


async def examine(replica: Replica, document: Site | None = None) -> Diagnosis:
    """Check the devices of the site as applied, or of a document that has not been."""
    site = document or (await stored.get(replica.database))[0]
    stored.check_drivers(site)
    async with replica.database.statements() as db:
        known = {(device.name, device.address): device for device in await devices.everything(db)}
        living = {tenant.id: tenant for tenant in await tenant_records.living(db, None)}
        pkeys = {
            subnet.name: {
                fence.number: living[fence.tenant_id]
                for fence in await partitions.on_device(db, record.id, ())
                if fence.members and not fence.service and fence.tenant_id in living
            }
            for subnet in site.subnets
            if (record := known.get((subnet.name, subnet.url)))
        }
    pinned = {key: device.domain_uuid for key, device in known.items()}
    everything: list[Rack | Subnet] = [*site.subnets, *(rack for rack in site.racks if rack.controller)]
    charts = {device.name: _Chart(device.name) for device in everything}
    slots = asyncio.Semaphore(onboarding.AT_ONCE)

    async def visit(device: Rack | Subnet) -> RackSurvey | SubnetSurvey | None:
        chart, survey = charts[device.name], None
        async with slots:
            try:
                survey = await (
                    _rack(replica.settings, device, chart)
                    if isinstance(device, Rack)
                    else _subnet(replica.settings, device, pkeys.get(device.name, {}), site, chart)
                )
            except DeviceError as error:
                check, fix = _UNREADABLE[error.cause]
                chart.found(check, "error", f"It cannot be read: {error}", fix)
            await _encryption(replica.settings, device, chart, connected=survey is not None)
            if isinstance(device, Subnet) and (device.witness or (survey and is_own_witness(device.url))):
                await _witness(replica.settings, device, survey if isinstance(survey, SubnetSurvey) else None, chart)
        return survey

    surveys = dict(zip(charts, await asyncio.gather(*map(visit, everything)), strict=True))
    domains = {name: survey.domain_uuid for name, survey in surveys.items() if isinstance(survey, RackSurvey)}
    first: dict[str, str] = {}
    for rack in (rack for rack in site.racks if rack.name in domains):
        if (other := first.setdefault(domains[rack.name], rack.name)) != rack.name:
            charts[rack.name].found("identity", "error", f"Its controller is {other}'s too.", "Correct one's address.")
        elif pinned.get((rack.name, rack.controller)) not in (None, domains[rack.name]):
            fix = f"Correct its address or, if its switch tray was replaced, run `fabricmgr trust {rack.name}`."
            charts[rack.name].found("identity", "error", "Its controller reports another NVLink domain now.", fix)
    subnets = {name: survey for name, survey in surveys.items() if isinstance(survey, SubnetSurvey)}
    if subnets and len(subnets) == len(site.subnets):
        _ports(site, subnets, charts)
    checks = [check for chart in charts.values() for check in chart.checks]
    return Diagnosis(status=max((check.status for check in checks), key=_ORDER.index, default="ok"), checks=checks)


async def _encryption(settings: Settings, device: Rack | Subnet, chart: _Chart, *, connected: bool) -> None:
    url = address(device) or ""
    if (scheme := urlsplit(url).scheme) in ("http", "grpc", "opensm+http"):
        chart.found("tls", "warning", "It is not encrypted.", f"Turn TLS on there, and address it as {scheme}s://.")
    if scheme not in certificates.SETTINGS:
        return
    if connected:
        chart.ok("tls", "Its certificate is trusted.")
    await _certificates(settings, device, url, device.server_name, certificates.SETTINGS[scheme], chart)


async def _certificates(
    settings: Settings, device: Rack | Subnet, url: str, server_name: str | None, variables: str, chart: _Chart
) -> None:
    try:
        secrets = settings.secrets(device.credentials)
    except SettingsError:
        return  # connecting has failed for it, and said so
    credentials = secrets.for_rack() if isinstance(device, Rack) else secrets.for_subnet()
    for each in await certificates.relied_on(url, server_name, credentials, variables):
        what = f"For the witness, {each.what}" if url != address(device) else _capital(each.what)
        if each.fault:
            chart.found("certificate", "error", f"{_capital(each.fault)}.", "Renew it, if the clock is right.")
        elif (each.ends - datetime.now(UTC)).days < _EXPIRY_NOTICE_DAYS:
            chart.found("certificate", "warning", f"{what} expires on {each.ends:%Y-%m-%d}.", "Renew it before then.")
        else:
            chart.ok("certificate", f"{what} is valid until {each.ends:%Y-%m-%d}.")


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


async def _stream(settings: Settings, driver: DeviceReader, chart: _Chart) -> None:
    """Listen for changes, as the device's reconciler will."""
    if check_stream := getattr(driver, "check_stream", None):  # See `Streams`.
        try:
            await check_stream()
        except DeviceError as error:
            detail = f"It has to be polled, so changes are noticed later: {error}."
            fix = "Check that its firmware, and any proxy in between, let it stream events."
            chart.found("stream", "warning", detail, fix)
        else:
            chart.ok("stream", "Its event stream carries heartbeats.")
        return
    try:
        async with aclosing(driver.changes()) as changes, asyncio.timeout(settings.device_timeout_s):
            await anext(changes)
    except Exception as error:  # Unlike its other calls, a driver's stream is not shielded from the driver's own bugs.
        detail = f"Its changes cannot be followed: {error if isinstance(error, DeviceError) else type(error).__name__}"
        chart.found("stream", "error", detail, "Look at its log. It counts as down until this works.")
    else:
        chart.ok("stream", "Its changes can be followed.")


async def _rack(settings: Settings, rack: Rack, chart: _Chart) -> RackSurvey:
    async with onboarding.controller(settings, rack) as driver:
        survey, listing = await driver.survey(), await driver.partitions()
        chart.ok("reachable", "It answers, and lets us in.")
        chart.ok("version", survey.version)
        await _stream(settings, driver, chart)
    if survey.health != "healthy":
        chart.found("health", "warning", f"The controller is {survey.health}.", "Look at NMX-C's log on its switch.")

    named = [trays.Tray(i, node.name, node.chassis, node.tray or 0, "") for i, node in enumerate(rack.nodes)]
    matched = trays.match(named, [], survey)
    for warning in matched.warnings:
        fix = "Correct `tray` in the document, which counts from 0, or seat and power the tray."
        chart.found("trays", "warning", warning, fix)
    if nameless := [node.name for node in rack.nodes if onboarding.nameless(rack, node)]:
        detail = f"No host is named for {some(nameless)}. No export lists such a tray, and no count chooses it."
        chart.found("trays", "warning", detail, "Name its host with `fabricmgr site import`.")
    elif not matched.warnings:
        chart.ok("trays", f"Its {len(named)} trays match the document.")
    if ill := [
        f"{rack.nodes[gpu.node_id].name}:{gpu.index}" for gpu in matched.gpus.values() if gpu.health != "healthy"
    ]:
        chart.found("gpus", "warning", f"Not healthy: {some(ill)}.", "Reset them, or see `fabricmgr replace`.")
    if any(each.number == DEFAULT_PARTITION and each.members for each in listing.partitions):
        fix = "Apply the site with `mode: manage` for it, and unpaused. That cuts NVLink for whatever runs in it."
        chart.found("default_partition", "warning", "The factory default partition joins its GPUs.", fix)
    return survey


async def _subnet(
    settings: Settings, subnet: Subnet, tenants: Mapping[int, TenantRecord], site: Site, chart: _Chart
) -> SubnetSurvey:
    """`tenants` gives the tenant of each of our PKeys there."""
    manager = _MANAGERS.get(urlsplit(subnet.url).scheme, _ANOTHER)
    async with onboarding.subnet_manager(settings, subnet) as driver:
        survey, default = await driver.survey(), await driver.default_pkey()
        chart.ok("reachable", "It answers, and lets us in.")
        if manager is _UFM and [int(part) for part in re.findall("[0-9]+", survey.version)[:2]] < [6, 22]:
            detail = f"UFM {survey.version} cannot name PKeys, so ours are known only by their members."
            chart.found("version", "warning", detail, "Upgrade UFM to 6.22 or later.")
        else:
            chart.ok("version", survey.version)
        await _stream(settings, driver, chart)
        _default_pkey(chart, manager, default)
        await _qos(driver, subnet, tenants, chart)
        if subnet.services:
            _services(subnet, (await driver.partitions()).partitions, site, chart)
        try:
            _keys(chart, manager, await driver.hardening())
        except DeviceError as error:
            chart.found("keys", "warning", f"Its settings cannot be read: {error}", "Check them in opensm.conf.")
    return survey


async def _witness(settings: Settings, subnet: Subnet, survey: SubnetSurvey | None, chart: _Chart) -> None:
    if subnet.witness and urlsplit(subnet.witness).scheme == "http":
        chart.found("tls", "warning", "Its witness is not encrypted.", "Turn TLS on there, and address it as https://.")
    elif subnet.witness:
        await _certificates(settings, subnet, subnet.witness, None, "AGENT", chart)
    url, server_name = (subnet.witness, None) if subnet.witness else (subnet.url, subnet.server_name)
    try:
        async with dial(settings, "witness", url, subnet.credentials, server_name) as witness:
            _tables(await witness.tables(), survey, chart)
    except DeviceError as error:
        chart.found("witness", "error", f"The ports' tables cannot be read: {error}", _UNREADABLE[error.cause][1])


def _tables(reading: TableReading, survey: SubnetSurvey | None, chart: _Chart) -> None:
    up = {port.guid for port in survey.ports if port.up} if survey else set()
    if unread := up - reading.tables.keys():
        fix = "Check that the agent's host is on this subnet's fabric, and that it has the ports' M_Keys."
        detail = f"The witness cannot read {len(unread)} of the {len(up)} ports that are up: {some(sorted(unread))}."
        chart.found("witness", "error" if unread == up else "warning", detail, fix)
    else:
        chart.ok("witness", f"The witness has read the tables of {len(reading.tables)} ports.")
    hosts = up.intersection(reading.tables) - {manager.guid for manager in reading.managers}
    if full := sorted(port for port in hosts if DEFAULT_PKEY in reading.tables[port].full):
        detail = f"By their own tables, these are full members of the default PKey and reach every port: {some(full)}."
        fix = (
            "Unless they are your own servers, look for a line of the partitions file that the subnet manager rejects."
        )
        chart.found("tables", "error" if len(full) == len(hosts) else "warning", detail, fix)
    for fault in reading.faults:
        if severity := FAULTS.get(fault.code):
            fix = "fabricmgr mends this while it may write there." if fault.mendable else "See docs/operate/runbook.md."
            chart.found(fault.code, "warning" if severity == "warning" else "error", fault.detail, fix)


async def _qos(driver: DeviceReader, subnet: Subnet, tenants: Mapping[int, TenantRecord], chart: _Chart) -> None:
    """Point out the tenants' PKeys that have another QoS than a new one would get. We never change them."""
    if not tenants or not (read_qos := getattr(driver, "qos", None)):  # See `SetsQos`.
        return
    try:
        reported = await read_qos()
    except DeviceError as error:
        chart.found("qos", "warning", f"Its PKeys' QoS cannot be read: {error}", "Check it on the subnet's manager.")
        return
    usual, alike = (subnet.qos or Qos()).value(), defaultdict(list)
    for number, tenant in sorted(tenants.items()):
        if reported.get(number) != (wanted := replace(usual, **tenant.qos or {})):
            alike[reported.get(number), wanted].append(f"{number:#x} ({tenant.name})")
    fix = (
        "Change it on the subnet's manager, which may need a restart to apply it, or between jobs release "
        "the tenant's GPUs and allocate them again."
    )
    for (qos, wanted), names in alike.items():
        detail = f"PKey {some(names)}: {qos or 'no QoS is reported'}. A new PKey gets {wanted}."
        chart.found("qos", "warning", detail, fix)
    if not alike:
        chart.ok("qos", f"Every tenant's PKey has {usual}{', or its own' * any(t.qos for t in tenants.values())}.")


def _services(subnet: Subnet, pkeys: Iterable[Partition], site: Site, chart: _Chart) -> None:
    """Look for each service's servers. With a mistyped PKey every write succeeds, and tenants reach nothing."""
    nodes = [node for rack in site.racks for node in rack.nodes]
    ours = {guid for node in nodes for ports in (*(node.hcas or ()), node.service_ports) for guid in ports}
    ours |= {guid for host in site.hosts for guid in (*host.ports, *host.service_ports)}
    servers = {pkey.number: pkey.members - pkey.limited - ours for pkey in pkeys}
    for service in subnet.services:
        what = f"The PKey of {service.name}, {service.pkey},"
        if found := servers.get(int(service.pkey, 16)):
            chart.ok("services", f"{what} has {counted(len(found), 'server port')}.")
        else:
            fix = "Correct the `pkey`, or make the servers full members of it. They must not be listed under `hosts`."
            chart.found("services", "warning", f"{what} has no server, so its tenants reach nothing.", fix)


def _default_pkey(chart: _Chart, manager: _Manager, default: DefaultPKey) -> None:
    fix = manager.close_default
    if default.membership == "full":
        chart.found("default_membership", "error", "The default PKey lets every port reach every other.", fix)
    elif default.membership is None:
        fix = f"Upgrade to 6.19 or later. {fix}" if manager is _UFM else fix
        chart.found("default_membership", "warning", f"{manager.name} does not report it.", fix)
    else:
        chart.ok("default_membership", "Ports are limited members of the default PKey.")


def _keys(chart: _Chart, manager: _Manager, verdicts: Mapping[str, bool | None]) -> None:
    unsafe = [name for name, safe in verdicts.items() if safe is False]
    if unsafe:
        vital = not _VITAL_KEYS.isdisjoint(unsafe)
        detail = f"Unsafe: {', '.join(unsafe)}.{' Root on a host could get round its PKey.' * vital}"
        steps = ", ".join(f"{name} to {_SAFE_KEYS.get(name, 'a safe value')}" for name in unsafe)
        chart.found("keys", "error" if vital else "warning", detail, f"In the subnet manager's settings, set {steps}.")
    if unknown := [name for name, safe in verdicts.items() if safe is None and name in _VITAL_KEYS]:
        detail = f"{manager.name} does not report {', '.join(unknown)}."
        chart.found("keys", "warning", detail, "Check them in opensm.conf.")
    if not unsafe and not unknown:
        chart.ok("keys", "The management keys are set, and no setting that it reports is unsafe.")


def _ports(site: Site, subnets: Mapping[str, SubnetSurvey], charts: dict[str, _Chart]) -> None:
    """Check that UFM lists each port.

    Filed under each port's rack, since nothing says which subnet an unlisted port should be on.
    """
    listed = defaultdict(list)
    for survey in subnets.values():
        for port in survey.ports:
            listed[port.guid].append(port)
    hosts = {node.name.lower() for rack in site.racks for node in rack.nodes}
    hosts |= {host.name.lower() for host in site.hosts}

    def faults(node: str, guids: list[str]) -> Iterator[tuple[Status, str, str]]:
        if not guids:
            yield "warning", "The document gives no ports for", "Add their `hcas`, or run `fabricmgr site import`."
        for ports in (listed.get(guid, []) for guid in guids):
            if not ports:
                yield "error", "No subnet lists a port of", "Check the cable, or the GUID: see `fabricmgr node set`."
            elif len(ports) > 1:
                yield (
                    "error",
                    "Two subnets list a port of",
                    "Check that their addresses are of different fabrics.",
                )
            elif not ports[0].up:
                yield "warning", "A port is down on", "Check the cable, and that the host is up."
            elif (host := ports[0].description.partition(" ")[0].lower()) in hosts and host != node.lower():
                yield "warning", "A port goes by another node's name on", "Check its GUID against your inventory."

    nodes = {
        rack.name: {node.name: [*(node.hcas or [[]]), *([port] for port in node.service_ports)] for node in rack.nodes}
        for rack in site.racks
    }
    if site.hosts:  # No device can have this name, which has a space.
        nodes["the hosts"] = {host.name: [host.ports + host.service_ports] for host in site.hosts}
    for place, ports_by_node in nodes.items():
        chart, found = charts.setdefault(place, _Chart(place)), defaultdict(list)
        for node, own in ports_by_node.items():
            for fault in {fault for guids in own for fault in faults(node, guids)}:
                found[fault].append(node)
        for (status, words, fix), names in sorted(found.items()):
            chart.found("ports", status, f"{words} {some(names)}.", fix)
        if not found:
            chart.ok("ports", "Each of its ports is on the fabric, and up.")
