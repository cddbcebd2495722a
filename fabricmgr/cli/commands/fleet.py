"""Racks, subnets, GPUs, hosts and the audit."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import output, rackmap
from fabricmgr.cli.app import FABRIC, Json, app
from fabricmgr.client import Client
from fabricmgr.domain.inventory import GpuState
from fabricmgr.models.fleet import Device, DevicePartition, Gpu, Host, Rack, RackDetail
from fabricmgr.models.words import counted


@app.command(group=FABRIC)
def racks(
    name: Annotated[str | None, Parameter(help="Show this rack's trays and partitions.")] = None,
    /,
    *,
    map: Annotated[bool, Parameter(help="Draw who holds each GPU.")] = False,
    json: Json = False,
) -> None:
    """List the racks with their state, or show one."""
    with Client() as client:
        one = None if name is None else client.rack(name)
        if json:
            output.print_json(one or list(client.racks()))
        elif map:
            rackmap.show(list(client.gpus(rack=name)), [one] if one else client.racks())
        elif one:
            _show_rack(one, list(client.gpus(rack=name)))
        else:
            found = list(client.racks())
            output.table(
                ("name", "state", "mode", "health", "gpus", "free", "status", "read", "notes"),
                [_rack_row(rack) for rack in found],
                empty="There are no racks. Add them with `fabricmgr site apply FILE`.",
            )


@app.command(group=FABRIC)
def subnets(*, json: Json = False) -> None:
    """List the InfiniBand subnets with their state."""
    with Client() as client:
        found = list(client.subnets())
    if json:
        output.print_json(found)
        return
    output.table(
        ("name", "state", "mode", "ports", "down", "foreign pkeys", "status", "read", "notes"),
        [
            (
                each.name,
                output.state(each.state),
                each.mode,
                each.ports_total,
                each.ports_down,
                len(each.foreign_pkeys),
                output.state(each.status),
                output.ago(each.observed_at),
                _notes(each),
            )
            for each in found
        ],
        empty="There are no subnets.",
    )


@app.command(group=FABRIC)
def gpus(
    *,
    rack: str | None = None,
    node: str | None = None,
    tenant: str | None = None,
    state: GpuState | None = None,
    json: Json = False,
) -> None:
    """List GPUs, with who holds each."""
    with Client() as client:
        found = list(client.gpus(rack=rack, node=node, tenant=tenant, state=state))
    if json:
        output.print_json(found)
        return
    output.table(
        ("gpu", "rack", "state", "tenant", "health", "uid", "notes"),
        [
            (f"{g.node}:{g.index}", g.rack, output.state(g.state), g.tenant, output.state(g.health), g.uid, _remarks(g))
            for g in found
        ],
        empty="No GPU matches.",
    )


@app.command(group=FABRIC)
def hosts(*, tenant: str | None = None, json: Json = False) -> None:
    """List the nodes without GPUs, such as login nodes, with who holds each."""
    with Client() as client:
        found = list(client.hosts(tenant=tenant))
    if json:
        output.print_json(found)
        return
    output.table(
        ("host", "state", "tenant", "ports", "notes"),
        [(h.name, output.state(h.state), h.tenant, " ".join(h.ports), _remarks(h)) for h in found],
        empty=f"{tenant} has no host." if tenant else "There are no hosts. List them as `hosts` in the site document.",
    )


@app.command(group=FABRIC)
def audit(
    *,
    tenant: Annotated[str | None, Parameter(help="Only this tenant's fences.")] = None,
    ports: Annotated[bool, Parameter(help="Also list what a witness saw in each port's own table.")] = False,
    json: Json = False,
) -> int:
    """Read the devices now, and judge whether tenants are isolated. Exits with 3 if unverified, 4 if breached."""
    with Client() as client:
        report = client.audit(tenant)
    if json:
        output.print_json(report)
        return audit_status(report.verdict)
    if ports:
        rows = [(each.gpu, each.tenant, each.port, str(each.table), each.table.read_at) for each in report.ports]
        output.table(("gpu", "tenant", "port", "seen in its table", "read at"), rows, empty="No table was read.")
        output.say()
    if report.findings:
        output.table(
            ("severity", "device", "tenants", "code", "detail"),
            [(output.state(f.severity), f.device, ", ".join(f.tenants), f.code, f.detail) for f in report.findings],
        )
        output.say()
    counts = f"{counted(len(report.findings), 'finding')} on {counted(len(report.devices), 'device')}"
    tables = f", with the tables of {counted(len(report.ports), 'port')}" if report.ports else ""
    output.say(output.state(report.verdict), f": {counts}{tables}")
    if report.unwitnessed:
        output.note(f"On {', '.join(report.unwitnessed)} this rests on UFM's record, since there is no witness.")
    if report.verdict == "isolated":
        output.note("This covers NVLink and InfiniBand. Ethernet is not fenced.")
    return audit_status(report.verdict)


def _rack_row(rack: Rack) -> Sequence[object]:
    states = output.state(rack.state), rack.mode, output.state(rack.health)
    reading = output.state(rack.status), output.ago(rack.observed_at)
    return rack.name, *states, rack.gpus_total, rack.gpus_free, *reading, _notes(rack)


def _notes(device: Device) -> str:
    retry = device.next_attempt_at if device.state != "ready" else None
    notes = [
        device.error,
        retry and f"next attempt {output.ago(retry)}",
        device.paused and f"paused: {device.paused}",
        isinstance(device, Rack) and device.cordon and f"cordoned: {device.cordon}",
        *device.warnings,
    ]
    return "; ".join(note.rstrip(".") for note in notes if note)


def _remarks(each: Gpu | Host) -> str:
    remarks = [
        isinstance(each, Gpu) and each.group and f"in the group {each.group}",
        isinstance(each, Host) and each.obstacle and each.obstacle.replace("_", " "),
        each.held_for and f"held for {each.held_for}",
        each.awaiting_wipe and "awaiting its wipe",
        isinstance(each, Gpu) and each.cordon and f"cordoned: {each.cordon}",
        *(f"port {guid} is down" for guid in each.ports_down),
    ]
    return "; ".join(remark for remark in remarks if remark)


def _show_rack(rack: RackDetail, its_gpus: Sequence[Gpu]) -> None:
    output.fields(
        {
            "Rack": rack.name,
            "State": output.state(rack.state),
            "Status": output.state(rack.status),
            "Notes": _notes(rack),
            "Controller": rack.address,
            "Version": rack.version,
            "Mode": rack.mode,
            "Domain": rack.domain_uuid,
            "Read": output.ago(rack.observed_at),
            "GPUs": f"{rack.gpus_free} free of {rack.gpus_total}",
        }
    )
    holders = {(gpu.node, gpu.index): gpu.tenant or output.text(f"({gpu.state})", "dim") for gpu in its_gpus}
    indices = sorted({index for _, index in holders})
    output.say()
    output.table(
        ("node", "tray", "health", *(f"gpu {index}" for index in indices), "cordon"),
        [
            (n.name, n.tray, output.state(n.health), *(holders.get((n.name, i)) for i in indices), n.cordon)
            for n in rack.nodes
        ],
        empty="It has no nodes.",
    )
    if rack.partitions:
        output.say()
        output.table(
            ("partition", "name", "tenant", "gpus", "health", "status"), [_partition_row(p) for p in rack.partitions]
        )
    if rack.parked:
        output.say()
        rows = [(each.partition, each.node, output.state(each.status), each.error) for each in rack.parked]
        output.table(("partition", "parked tray", "status", "error"), rows)


def _partition_row(partition: DevicePartition) -> Sequence[object]:
    states = output.state(partition.health), output.state(partition.status)
    return partition.id, partition.name, partition.tenant or "(foreign)", partition.size, *states


def audit_status(verdict: str) -> int:
    """The exit status for a verdict. One that a later server has added counts as unverified."""
    return {"isolated": 0, "breached": 4}.get(verdict, 3)
