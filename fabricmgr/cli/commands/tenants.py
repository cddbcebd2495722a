"""Creating, inspecting and deleting tenants."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

from cyclopts import Parameter

from fabricmgr.cli import changes, output
from fabricmgr.cli.app import Failed, Json, Yes, tenant
from fabricmgr.cli.changes import PLAINLY, Abandon, How
from fabricmgr.client import Client
from fabricmgr.client.hostlist import fold, fold_gpus
from fabricmgr.client.tenants import TenantFields
from fabricmgr.domain.health import RepairPolicy
from fabricmgr.models.tenants import Tenant
from fabricmgr.models.words import holdings, spelt

Description = Annotated[str | None, Parameter(help="What it is for.")]
Label = Annotated[tuple[str, ...], Parameter(help="KEY=VALUE. Repeat it for more.")]
Policy = Annotated[
    Literal["site", "spanning", "always"] | None, Parameter(help="When it has a PKey. `site` follows the site.")
]
GpuLimit = Annotated[str | None, Parameter(help="The most GPUs that it may hold, or `none`.")]
Repair = Annotated[RepairPolicy | None, Parameter(help="With auto, a spare joins at once in place of a failed tray.")]
RepairGrace = Annotated[int | None, Parameter(help="Seconds that a failed tray stays after its spare has joined.")]
Services = Annotated[str | None, Parameter(help="All the services that its ports join, with commas, or `none`.")]
Qos = Annotated[
    str | None, Parameter(help="For its PKey, such as mtu_kib=4,rate_gbps=200,service_level=1. `subnet` follows that.")
]
Sharp = Annotated[Literal["on", "off", "subnet"] | None, Parameter(help="SHARP for its PKey, from UFM 6.24.")]


@tenant.command
def create(
    name: str,
    /,
    *,
    description: Description = None,
    label: Label = (),
    pkey_policy: Policy = None,
    gpu_limit: GpuLimit = None,
    repair: Repair = None,
    repair_grace: RepairGrace = None,
    services: Services = None,
    qos: Qos = None,
    sharp: Sharp = None,
    json: Json = False,
) -> None:
    """Create a tenant with no GPUs."""
    fields = _fields(description, pkey_policy, gpu_limit) | _fabric_fields(services, qos, sharp)
    fields |= _repair_fields(repair, repair_grace)
    fields["labels"] = _pairs("--label", label)
    with Client() as client:
        created = client.create_tenant(name, **fields)
    if json:
        output.print_json(created)
    else:
        output.say(f"Created {created.name}.")


@tenant.command(name="list")
def list_tenants(*, json: Json = False) -> None:
    """List the tenants, each with the state of its fences."""
    with Client() as client:
        found = list(client.tenants())
    if json:
        output.print_json(found)
        return
    output.table(
        ("name", "gpus", "limit", "racks", "pkey", "fences", "description"),
        [
            (t.name, t.gpu_count, t.gpu_limit, fold(t.racks), t.pkey, output.state(t.status), t.description)
            for t in found
        ],
        empty="There are no tenants. Make one with `fabricmgr tenant create NAME`.",
    )


@tenant.command
def show(name: str, /, *, json: Json = False) -> None:
    """Show a tenant's GPUs and fences."""
    with Client() as client:
        _show(client.tenant(name), json)


@tenant.command
def update(
    name: str,
    /,
    *,
    description: Description = None,
    label: Label = (),
    remove_label: Annotated[tuple[str, ...], Parameter(help="A key to drop.")] = (),
    pkey_policy: Policy = None,
    gpu_limit: GpuLimit = None,
    repair: Repair = None,
    repair_grace: RepairGrace = None,
    services: Services = None,
    qos: Qos = None,
    sharp: Sharp = None,
    json: Json = False,
) -> None:
    """Change what is given, and keep the rest. The PKey policy, services, QoS and SHARP change the fabric at once."""
    fields = _fields(description, pkey_policy, gpu_limit) | _fabric_fields(services, qos, sharp)
    fields |= _repair_fields(repair, repair_grace)
    if not (fields or label or remove_label):
        raise Failed("Say what to change. See --help.")
    with Client() as client:
        etag = None
        if label or remove_label:
            now = client.tenant(name)
            kept = {key: value for key, value in now.labels.items() if key not in remove_label}
            fields["labels"], etag = kept | _pairs("--label", label), now.etag
        changed = client.update_tenant(name, if_match=etag, **fields)
    _show(changed, json)
    for warning in () if json else changed.warnings:
        output.warn(warning)


@tenant.command
def delete(
    name: str,
    /,
    *,
    force: Annotated[bool, Parameter(help="Release its GPUs and hosts first. On a terminal, this asks.")] = False,
    abandon: Abandon = (),
    yes: Yes = False,
    how: How = PLAINLY,
) -> None:
    """Delete a tenant and end its tokens."""
    with Client() as client:
        if force and not (yes or how.dry_run) and sys.stdin.isatty() and (has := holdings(now := client.tenant(name))):
            output.confirm(f"Take {has} from {now.name}, and delete it?", yes=False)
            how = replace(how, if_match=how.if_match or now.etag)
        operation = changes.run(
            how, lambda options: client.delete_tenant(name, force=force, abandon=abandon, **options)
        )
    if not how.json and (operation is None or operation.state == "succeeded"):
        output.say(f"Deleted {name}.")


def _fields(description: str | None, pkey_policy: Policy, gpu_limit: str | None) -> TenantFields:
    fields = TenantFields()
    if description is not None:
        fields["description"] = description
    if pkey_policy:
        fields["pkey_policy"] = None if pkey_policy == "site" else pkey_policy
    if gpu_limit is not None:
        try:
            fields["gpu_limit"] = None if gpu_limit.lower() == "none" else int(gpu_limit)
        except ValueError:
            raise Failed(f"--gpu-limit takes a whole number or `none`, not {gpu_limit[:40]!r}.") from None
    return fields


def _repair_fields(repair: Repair, grace_s: RepairGrace) -> TenantFields:
    fields = TenantFields()
    if repair:
        fields["repair"] = repair
    if grace_s is not None:
        fields["repair_grace_s"] = grace_s
    return fields


def _fabric_fields(services: Services, qos: Qos, sharp: Sharp) -> TenantFields:
    fields = TenantFields()
    if services is not None:
        # An empty shell variable must not cut a tenant off from its storage.
        if not (names := services.replace(",", " ").split()):
            raise Failed("--services takes the services' names, or `none`.")
        fields["services"] = [] if names == ["none"] else names
    if qos is not None:
        fields["qos"] = None if qos == "subnet" else _qos(qos)
    if sharp:
        fields["sharp"] = None if sharp == "subnet" else sharp == "on"
    return fields


def _qos(text: str) -> dict[str, float]:
    pairs = _pairs("--qos", text.replace(",", " ").split() or [text])
    try:
        return {key: int(value) if value.isdecimal() else float(value) for key, value in pairs.items()}
    except ValueError:
        raise Failed(f"--qos takes numbers, as in rate_gbps=200, and got {text[:80]!r}.") from None


def _pairs(flag: str, pairs: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals) or key in found:
            raise Failed(f"{flag} takes KEY=VALUE, each key once, and got {pair[:80]!r}.")
        found[key] = value
    return found


def _show(found: Tenant, json: bool) -> None:
    if json:
        output.print_json(found)
        return
    output.fields(
        {
            "Tenant": found.name,
            "Status": output.state(found.status),
            "Description": found.description,
            "Labels": ", ".join(f"{key}={value}" for key, value in found.labels.items()),
            "GPUs": f"{found.gpu_count}  {fold_gpus(found.gpus)}".strip(),
            **{f"Group {name}": fold_gpus(gpus) for name, gpus in found.groups.items()},
            "Hosts": fold(found.hosts),
            "Services": ", ".join(found.services),
            "QoS": ",".join(f"{key}={value:g}" for key, value in found.qos or () if value is not None),
            "SHARP": {True: "on", False: "off", None: ""}[found.sharp],
            "GPU limit": found.gpu_limit,
            "Repair": f"auto, with a grace of {found.repair_grace_s} s" if found.repair == "auto" else found.repair,
            "Failed, and leaving": fold_gpus(found.retiring),
            "PKey policy": found.pkey_policy,
            "Created": found.created_at,
            "ETag": found.etag,
        }
    )
    if found.partitions:
        output.say()
        output.table(
            ("device", "partition", "members", "state", "health", "verified", "error"),
            [
                (
                    p.device,
                    spelt(p.id, p.group or p.service),
                    p.size,
                    output.state(p.status or p.state),
                    output.state(p.health),
                    output.ago(p.verified_at),
                    p.error,
                )
                for p in found.partitions
            ],
        )
