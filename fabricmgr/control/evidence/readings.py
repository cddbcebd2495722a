"""Read a device's partitions and judge them against our records."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fabricmgr.control.fencing.drivers import has_witness, is_own_witness
from fabricmgr.control.fencing.readers import Readers
from fabricmgr.domain import audit
from fabricmgr.domain.audit import Comparison, Finding
from fabricmgr.domain.devices import STARTING, AnotherRack, DefaultPKey, Member, Temporary
from fabricmgr.domain.errors import some
from fabricmgr.domain.inventory import DeviceRecord, TenantRef
from fabricmgr.store.database import Queries
from fabricmgr.store.evidence import unknown_ports
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import allocations
from fabricmgr.store.reconcile import hardware
from fabricmgr.store.site import devices

_UNHEALTHY = "the controller reports itself unhealthy"


@dataclass(frozen=True, slots=True)
class Inspection:
    comparison: Comparison  # its device record is newer than the reading
    findings: Sequence[Finding]
    trusted: bool
    read_at: float
    strays: Mapping[int, frozenset[Member]]  # by shared PKey, the site's own ports that should not be in it

    @property
    def doubtful(self) -> bool:
        """Whether the device has only just started, and lists nothing where we expect something."""
        return not self.trusted and any(fence.members for fence, _ in self.comparison.ours)


async def inspect(readers: Readers, device: DeviceRecord, unknown: Collection[Member] = ()) -> Inspection:
    """Read a device and compare it with our records. Raises a `DeviceError` if it cannot be read.

    `unknown` holds the ports that a subnet's last survey did not find.
    """
    default = await readers.subnet_manager(device).default_pkey() if device.kind == "subnet" else None
    started = time.monotonic()
    listing = await readers.device(device).partitions()
    # The device first and the records second: whatever of ours is in the reading has its record by then.
    async with readers.replica.reading_slots, readers.database.statements() as db:
        device = readers.replica.here(await devices.get(db, device.id) or device)
        if listing.domain_uuid != device.domain_uuid:
            if device.unhealthy or not listing.trusted:
                raise Temporary(f"{_UNHEALTHY}, so its identity is not known" if device.unhealthy else STARTING)
            raise AnotherRack(f"the controller reports NVLink domain {listing.domain_uuid}, which is not this rack's")
        fences = await partitions.on_device(db, device.id, [partition.number for partition in listing.partitions])
        comparison = audit.compare(device, fences, listing.partitions, time.monotonic() - started)
        suspects = comparison.suspects() | (default.full_members if default else frozenset())
        owners = await allocations.owners(db, device, suspects)
        findings = list(comparison.findings(owners))
        strays = await _strays(db, comparison, owners)
        findings += [each for number in strays for each in comparison.judge_strays(number, strays[number], owners)]
        if device.unhealthy:
            detail = f"What it lists cannot be relied on: {_UNHEALTHY}."
            concerned = await allocations.tenants_on(db, device)
            findings.append(Finding.about(concerned, "controller_unhealthy", "unverified", device.name, detail))
        if default:
            findings += await _judge_subnet(db, device, default, owners)
        if unknown:
            findings += [_port_unknown(device, each) for each in await unknown_ports.by_tenant(db, device.id, unknown)]
    return Inspection(comparison, findings, listing.trusted, started, strays)


async def _strays(db: Queries, comparison: Comparison, owners: audit.Owners) -> dict[int, frozenset[Member]]:
    unexplained = comparison.unexplained(owners)
    ours = await allocations.ours_among(db, comparison.device.id, frozenset[Member]().union(*unexplained.values()))
    return {number: members & ours for number, members in unexplained.items() if members & ours}


def _port_unknown(subnet: DeviceRecord, owned: unknown_ports.Owned) -> Finding:
    detail = (
        f"The site document gives {some(owned.nodes)} ports that are not on the fabric, so the real ones are not "
        f"known. If a tray or an adapter was swapped, run `fabricmgr node set {owned.nodes[0]} --from-ufm`, and the "
        "like for any other node. If not, check its power and cables."
    )
    tenant = TenantRef(owned.tenant, owned.tenant_id)
    return Finding.about([tenant], "port_unknown", "unverified", subnet.name, detail, intended=owned.guids)


async def _judge_subnet(db: Queries, subnet: DeviceRecord, default: DefaultPKey, owners: audit.Owners) -> list[Finding]:
    findings: list[Finding] = []
    if default.membership is None and has_witness(subnet):  # The tables show what the record does not.
        default = replace(default, membership="limited")
    if default.membership != "limited" or default.full_members & owners.keys():
        everyone, under_ufm = await allocations.tenants_on(db, subnet), not is_own_witness(subnet.address)
        findings += audit.judge_default_pkey(subnet.name, default, owners, everyone, under_ufm=under_ufm)
    if repeated := await hardware.repeated_ports(db, subnet.id):
        tenants = (await allocations.owners(db, subnet, repeated)).values()
        detail = f"Another UFM lists {len(repeated)} of its ports too. Check that the subnets' addresses differ."
        findings.append(Finding.about(tenants, "port_conflict", "unverified", subnet.name, detail, observed=repeated))
    return findings
