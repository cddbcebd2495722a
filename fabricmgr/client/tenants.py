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
)

Gpus: TypeAlias = str | Iterable[str | Selector | NodeGpus]


class TenantFields(TypedDict, total=False):
    description: str
    labels: Mapping[str, str]
    pkey_policy: PKeyPolicy | None
    gpu_limit: int | None
    repair: RepairPolicy
    repair_grace_s: int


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
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Add the GPUs named, whole `racks`, or `count` of the server's choice with `segment` trays in each rack."""
        body = checked(Allocation, **given(gpus=selected(gpus), count=count, segment=segment, racks=racks))
        return self._change("POST", route("tenants", tenant, "allocate"), body, **options)

    def release(
        self,
        tenant: str,
        gpus: Gpus | None = None,
        *,
        count: int | None = None,
        racks: int | None = None,
        abandon: Sequence[str] = (),
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Take GPUs back. `abandon` names racks that are down, to leave regardless."""
        body = checked(Resize, **given(gpus=selected(gpus), count=count, racks=racks))
        return self._change("POST", route("tenants", tenant, "release"), body, {"abandon": abandon}, **options)

    def set_gpus(
        self, tenant: str, gpus: Gpus, *, abandon: Sequence[str] = (), **options: Unpack[ChangeOptions]
    ) -> Operation:
        """Leave the tenant with exactly these. An empty list releases everything; an empty string is an error."""
        body = checked(GpuSet, gpus=selected(gpus))
        return self._change("PUT", route("tenants", tenant, "gpus"), body, {"abandon": abandon}, **options)


def selected(gpus: Gpus | None) -> list[Selector] | None:
    if gpus is None:
        return None
    parts = [gpus] if isinstance(gpus, str) else list(gpus)
    return hostlist.selectors(part for part in parts if isinstance(part, str)) + [
        checked(Selector, **part.model_dump(exclude_unset=True)) for part in parts if not isinstance(part, str)
    ]


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
