"""Tenants and their GPUs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, Unpack

from fabricmgr.client import hostlist
from fabricmgr.client.base import checked, route
from fabricmgr.client.operations import ChangeOptions, Operations
from fabricmgr.domain.health import RepairPolicy
from fabricmgr.domain.inventory import PKeyPolicy
from fabricmgr.models.tenants import (
    Allocation,
    GpuSet,
    NewTenant,
    NodeGpus,
    Operation,
    Resize,
    Selector,
    Tenant,
    TenantPatch,
    TenantQos,
)

Gpus: TypeAlias = str | Iterable[str | Selector | NodeGpus]
Hosts: TypeAlias = str | Sequence[str]  # hostlists of nodes without GPUs


class TenantFields(TypedDict, total=False):
    description: str
    labels: Mapping[str, str]
    pkey_policy: PKeyPolicy | None
    gpu_limit: int | None
    repair: RepairPolicy
    repair_grace_s: int
    services: Sequence[str]
    qos: TenantQos | Mapping[str, float] | None
    sharp: bool | None


class Tenants(Operations):
    def tenants(self) -> Iterator[Tenant]:
        return self._list(Tenant, "/tenants")

    def tenant(self, name: str) -> Tenant:
        return self._get(Tenant, route("tenants", name))

    def create_tenant(self, name: str, **fields: Unpack[TenantFields]) -> Tenant:
        return self._call(Tenant, "POST", "/tenants", body=checked(NewTenant, name=name, **fields))

    def update_tenant(self, name: str, *, if_match: str | None = None, **fields: Unpack[TenantFields]) -> Tenant:
        """Change the fields given. `labels` replaces all of them."""
        body = checked(TenantPatch, **fields)
        return self._call(Tenant, "PATCH", route("tenants", name), body=body, headers={"If-Match": if_match})

    def delete_tenant(
        self, name: str, *, force: bool = False, abandon: Sequence[str] = (), **options: Unpack[ChangeOptions]
    ) -> Operation | None:
        """Delete a tenant.

        `force` releases its GPUs first. None means that it was gone by the time of the first answer.
        """
        response = self._submit("DELETE", route("tenants", name), None, {"force": force, "abandon": abandon}, options)
        return None if response.status_code == 204 else self._outcome(response, options)

    def allocate(
        self,
        tenant: str,
        gpus: Gpus | None = None,
        *,
        count: int | None = None,
        segment: int | None = None,
        racks: int | None = None,
        group: str | None = None,
        hosts: Hosts | None = None,
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Add the GPUs named, whole `racks`, or `count` of the server's choice with `segment` trays in each rack.

        They go in `group`, and any of them that the tenant has already move there. An empty name means no group.
        """
        asked = given(gpus=selected(gpus), count=count, segment=segment, racks=racks, group=group, hosts=_named(hosts))
        body = checked(Allocation, **asked)
        return self._change("POST", route("tenants", tenant, "allocate"), body, **options)

    def release(
        self,
        tenant: str,
        gpus: Gpus | None = None,
        *,
        count: int | None = None,
        racks: int | None = None,
        group: str | None = None,
        hosts: Hosts | None = None,
        abandon: Sequence[str] = (),
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Take GPUs or hosts back, or `count` of a `group`. `abandon` names racks that are down, to leave anyway."""
        body = checked(Resize, **given(gpus=selected(gpus), count=count, racks=racks, group=group, hosts=_named(hosts)))
        return self._change("POST", route("tenants", tenant, "release"), body, {"abandon": abandon}, **options)

    def set_gpus(
        self,
        tenant: str,
        gpus: Gpus,
        *,
        groups: Mapping[str, Gpus] | None = None,
        hosts: Hosts | None = None,
        abandon: Sequence[str] = (),
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Leave the tenant with exactly these. An empty list releases everything; an empty string is an error.

        `groups` holds more GPUs, by the group that they are to be in. Without `hosts`, those are left alone.
        """
        grouped = [
            checked(Selector, **each.model_dump(exclude_unset=True) | {"group": name})
            for name, members in (groups or {}).items()
            for each in selected(members) or ()
        ]
        named = selected(gpus)
        body = checked(GpuSet, gpus=None if named is None else named + grouped, **given(hosts=_named(hosts)))
        return self._change("PUT", route("tenants", tenant, "gpus"), body, {"abandon": abandon}, **options)


def selected(gpus: Gpus | None) -> list[Selector] | None:
    if gpus is None:
        return None
    parts = [gpus] if isinstance(gpus, str) else list(gpus)
    return hostlist.selectors(part for part in parts if isinstance(part, str)) + [
        checked(Selector, **part.model_dump(exclude_unset=True)) for part in parts if not isinstance(part, str)
    ]


def _named(hosts: Hosts | None) -> list[str] | None:
    return None if hosts is None else hostlist.names(hosts)


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
