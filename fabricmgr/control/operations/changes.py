"""Turn a request into a `Change`. The API, the console and the ONES routes all come through here."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from fabricmgr.domain.access import Caller, Right
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import Port
from fabricmgr.models.maintenance import Replacement
from fabricmgr.models.tenants import Allocation, GpuSet, Resize, Selector, TenantPatch

ON_DEVICES = frozenset({"pkey_policy", "services", "qos", "sharp"})
"""The fields of a tenant that bear on its partitions, so that a change to one runs as an operation."""


@dataclass(frozen=True, slots=True)
class NewPorts:
    """New ports for some GPUs of a node, by index. Whoever asks for them has seen them in UFM."""

    node: str
    ports: Mapping[int, Sequence[Port]]

    @property
    def guids(self) -> list[str]:
        return [port.guid for ports in self.ports.values() for port in ports]


@dataclass(frozen=True, slots=True)
class Change:
    """One requested change to one tenant."""

    kind: str
    tenant: str
    add: Sequence[Selector] = ()
    remove: Sequence[Selector] = ()
    only: bool = False  # whatever `add` does not name is removed
    grow: int | None = None
    segment: int | None = None
    shrink: int | None = None
    replacement: Replacement | None = None
    patch: Mapping[str, Any] = field(default_factory=dict)  # the tenant's fields, set as the change commits
    rewire: NewPorts | None = None
    delete: bool = False
    only_if_empty: bool = False
    abandon: Sequence[str] = ()
    group: str | None = None  # for the GPUs that are added, or of those that `shrink` may choose; "" is no group
    add_hosts: Sequence[str] = ()
    remove_hosts: Sequence[str] = ()
    only_hosts: bool = False  # whatever `add_hosts` does not name is removed
    grow_racks: int | None = None
    shrink_racks: int | None = None
    reservation: tuple[int, int] | None = None  # the id and revision of the one that starts or ends
    repair: int | None = None  # the one whose spare joins, or whose failed tray leaves

    @property
    def is_repair(self) -> bool:
        return bool(self.replacement or self.repair)

    @property
    def needs_placement(self) -> bool:
        return bool(self.grow or self.shrink or self.grow_racks or self.shrink_racks or self.is_repair)

    def fingerprint(self) -> str:
        """Identify the request, to recognise a repeat. Defaults are left out, so a new field changes no fingerprint."""
        fields = _CHANGE.dump_python(replace(self, tenant=self.tenant.lower()), mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


_CHANGE = TypeAdapter(Change)


def allocate(caller: Caller, tenant: str, request: Allocation) -> Change:
    """A tenant's own admin may give a count. Naming GPUs or hosts is for operators."""
    if request.gpus or request.hosts:
        caller.require(Right.OPERATE)
    change = Change("allocate", tenant, add=request.gpus or (), grow=request.count, segment=request.segment)
    return replace(change, grow_racks=request.racks, group=request.group, add_hosts=request.hosts or ())


def release(caller: Caller, tenant: str, request: Resize, abandon: Sequence[str] | None = None) -> Change:
    if request.gpus or request.hosts or abandon:
        caller.require(Right.OPERATE)
    if request.group is not None and not request.count:
        raise Rejected("invalid_request", ForAnyone("In a release, `group` goes with `count`."))
    change = Change("release", tenant, remove=request.gpus or (), shrink=request.count, abandon=abandon or ())
    return replace(change, shrink_racks=request.racks, group=request.group, remove_hosts=request.hosts or ())


def set_gpus(tenant: str, request: GpuSet, abandon: Sequence[str] | None = None) -> Change:
    patch = request.fields.model_dump(exclude_unset=True) if request.fields else {}
    change = Change("update" if patch else "set", tenant, add=request.gpus or (), only=True, abandon=abandon or ())
    return replace(change, patch=patch, add_hosts=request.hosts or (), only_hosts=request.hosts is not None)


def replace_tray(tenant: str, request: Replacement, abandon: Sequence[str] | None = None) -> Change:
    return Change("replace", tenant, replacement=request, abandon=abandon or ())


def for_reservation(tenant: str, reservation_id: int, revision: int, *, starting: bool) -> Change:
    return Change("allocate" if starting else "release", tenant, reservation=(reservation_id, revision))


def for_repair(tenant: str, repair_id: int, *, joining: bool) -> Change:
    return Change("allocate" if joining else "release", tenant, repair=repair_id)


def set_policy(tenant: str, patch: TenantPatch | None = None) -> Change:
    """Without a patch, this brings a tenant's partitions in line with the policy that it already has."""
    return Change("policy", tenant, patch=patch.model_dump(exclude_unset=True) if patch else {})


def rewire(tenant: str, ports: NewPorts) -> Change:
    return Change("rewire", tenant, rewire=ports)


def delete(tenant: str, *, force: bool, abandon: Sequence[str] | None = None) -> Change:
    return Change("delete", tenant, only=True, delete=True, only_if_empty=not force, abandon=abandon or ())
