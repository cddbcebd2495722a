"""A tenant's copy of what the API returns.

Each copy is built from the fields that are named here, so a field or an event that is added later reaches no tenant
until someone decides that it should. It is built as it is read, which makes the records of older releases safe too.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, Field

from fabricmgr.domain import audience
from fabricmgr.domain.access import Caller
from fabricmgr.domain.errors import some
from fabricmgr.domain.health import TENANT
from fabricmgr.domain.reservations import THEN
from fabricmgr.models.fleet import Event, Gpu, Host
from fabricmgr.models.hardware import CabledPort, TrayGpu, TrayInventory
from fabricmgr.models.health import NodeHealth, Repair
from fabricmgr.models.health import told as told_of_repair
from fabricmgr.models.incidents import ending
from fabricmgr.models.reservations import Reservation
from fabricmgr.models.tenants import Failure, Operation, Step, Tenant, TenantPartition
from fabricmgr.models.usage import Deduction

M = TypeVar("M", bound=BaseModel)
OPERATOR = "operator"


class ForTenants(BaseModel):
    """What an operation tells its tenant, in place of its own actor and warnings."""

    actor: str = OPERATOR
    warnings: list[str] = []

    @classmethod
    def of(cls, caller: Caller, warnings: list[str]) -> "ForTenants":
        shown = [each for each in warnings if isinstance(each, audience.ForAnyone)]
        return cls(actor=caller.name if caller.tenant else OPERATOR, warnings=shown)

    @classmethod
    def within(cls, operation: Operation) -> "ForTenants":
        return operation.for_tenants if isinstance(operation, OperationRecord) else cls()


class OperationRecord(Operation):
    """An operation as the server keeps it."""

    for_tenants: ForTenants = Field(ForTenants(), exclude=True)


class Told(NamedTuple):
    words: str  # a template, which can use `tenant`, `device` and the keys below
    keys: str = ""  # of the event's data, which the tenant gets too


_OPERATION = "operation kind added removed moved hosts_added hosts_removed duration_s"
_FINDING = "operation incident"
_NOTICE = Told("{text}", "window text gpus starts_at ends_at")
_REPAIR = "repair node spare leaves_at"
FINDING_FAMILIES = ("breach", "drift")
EVENTS = {
    "operation.started": Told("{kind} for {tenant}: started.", _OPERATION),
    "operation.succeeded": Told("{kind} for {tenant}: succeeded.", _OPERATION),
    "operation.rolling_back": Told("{kind} for {tenant}: rolling back.", _OPERATION),
    "operation.rolled_back": Told("{kind} for {tenant}: rolled back.", _OPERATION),
    "operation.stuck": Told("{kind} for {tenant}: stuck.", _OPERATION),
    "tenant.created": Told("{tenant} was created."),
    "tenant.updated": Told("{tenant}'s record changed."),
    "tenant.deleted": Told("{tenant} was deleted."),
    "gpu.health": Told("{node}:{indices}: {now}.", "node indices now"),
    "gpu.replaced": Told("{node}:{indices}: replaced.", "node indices now"),
    "port.down": Told("{node}: {guids} down.", "node guids"),
    "port.up": Told("{node}: {guids} up again.", "node guids"),
    "partition.health": Told("The health of {tenant}'s partition on {device} changed."),
    "incident.ended": Told("Incident {incident} on {device} has ended: {ended_by}.", "incident code ended_by"),
    "tray.failed": Told("{node} has failed.", "repair node"),
    "tray.replaced": Told("{spare} has joined in place of {node}, which leaves at {leaves_at}.", _REPAIR),
    "tray.retired": Told("{node}, which had failed, has left.", "repair node spare"),
    "tray.kept": Told("{node} stays, and is no longer to be replaced.", "repair node"),
    "repair.done": Told("{tenant}'s partition on {device} was repaired.", "writes duration_s"),
    "reservation.booked": Told("Reservation {reservation} was booked.", "reservation"),
    "reservation.changed": Told("Reservation {reservation} was changed.", "reservation"),
    "reservation.cancelled": Told("Reservation {reservation} was cancelled.", "reservation"),
    "reservation.started": Told("Reservation {reservation} has started.", "reservation"),
    "reservation.delayed": Told("Reservation {reservation} is overdue. Your operator has been told.", "reservation"),
    "reservation.ending": Told("Reservation {reservation} ends at {ends_at}. {at_end}", "reservation ends_at at_end"),
    "reservation.ended": Told("Reservation {reservation} has ended.", "reservation"),
    "reservation.failed": Told("Reservation {reservation} could not start within its period.", "reservation"),
    "notice.scheduled": _NOTICE,
    "notice.started": _NOTICE,
    "notice.ended": _NOTICE,
    "notice.cancelled": _NOTICE,
    "recovery.decided": Told("{tenant}'s record and the fabric were brought into line after a restore."),
}
_SPELT: dict[str, Callable[[Any], str]] = {
    "kind": str.capitalize,
    "now": lambda health: health.replace("_", " "),
    "indices": lambda indices: ",".join(map(str, indices)),
    "guids": some,
    "at_end": THEN.__getitem__,
    "ended_by": ending,
}


def only(whole: BaseModel, kind: type[M], fields: str, /, **others: object) -> M:
    """Copy the fields that are named, and take `others` as given. The rest get their defaults."""
    return kind.model_validate({name: getattr(whole, name) for name in fields.split()} | others)


def tenant(whole: Tenant) -> Tenant:
    fields = "id name description labels pkey_policy gpu_limit gpu_count gpus racks pkey created_at updated_at etag"
    fields += " status observed_at groups hosts services qos sharp repair repair_grace_s retiring"
    return only(whole, Tenant, fields, partitions=[_partition(each) for each in whole.partitions])


def _partition(whole: TenantPartition) -> TenantPartition:
    fields = "device kind id name size state status health verified_at unsettled_until group service"
    return only(whole, TenantPartition, fields, error=whole.error and audience.DEVICE_ERROR)


def gpu(whole: Gpu) -> Gpu:
    fields = "node index rack uid location hcas ports_down healthy health observed_at tenant state awaiting_wipe group"
    return only(whole, Gpu, fields, held_for=None, cordon=whole.cordon and "cordoned")


def reservation(whole: Reservation) -> Reservation:
    fields = (
        "id tenant tenant_id state gpus gpu_count racks starts_at ends_at at_end started_at ended_at created_at etag"
    )
    return only(
        whole, Reservation, fields, waiting_for=whole.waiting_for and "Your operator can see why it is overdue."
    )


def repair(whole: Repair) -> Repair:
    """A monitor's name and words are the operator's, and so is the reason for a wait."""
    fields = "id tenant tenant_id node indices rack state spare automatic created_at spare_joined_at leaves_at ended_at"
    own = whole.source == TENANT
    return only(
        whole,
        Repair,
        fields,
        source=TENANT if own else OPERATOR,
        reason=whole.reason if own else "It was found to have failed.",
        waiting_code=whole.waiting_code and ("grace" if whole.waiting_code == "grace" else OPERATOR),
        waiting_for=whole.waiting_for and told_of_repair(whole),
    )


def node_health(whole: NodeHealth) -> NodeHealth:
    """Of the node's sources, a tenant is shown only its own report."""
    own = [each for each in whole.sources if each.source == TENANT]
    fields = "node rack healthy observed_at"
    return only(whole, NodeHealth, fields, flapping=False, steady_at=None, spare=False, sources=own, history=[])


def host(whole: Host) -> Host:
    return only(whole, Host, "name ports service_ports ports_down tenant state awaiting_wipe", held_for=None)


def deduction(whole: Deduction) -> Deduction:
    fields = "id tenant tenant_id node indices kind since until gpu_hours failure_id"
    return only(whole, Deduction, fields, source=None, reason=None)


def tray(whole: TrayInventory, tenant_id: int) -> TrayInventory:
    """Only the tenant's own GPUs. The tray's past is other tenants' too, and the switches are the operator's."""
    gpus = [
        only(
            gpu,
            TrayGpu,
            "index uid location health tenant tenant_id",
            ports=[only(port, CabledPort, "guid up") for port in gpu.ports],
        )
        for gpu in whole.gpus
        if gpu.tenant_id == tenant_id
    ]
    fields = "node rack domain_uuid chassis chassis_serial slot tray healthy in_use observed_at added_at"
    return only(whole, TrayInventory, fields, gpus=gpus, gpu_count=len(gpus))


def operation(caller: Caller, whole: Operation) -> Operation:
    """The operation as the caller may see it, which for anyone but a tenant is whole."""
    if not caller.tenant:
        return whole
    told = ForTenants.within(whole)
    return only(
        whole,
        Operation,
        "id kind tenant tenant_id state created_at ended_at added removed moved hosts_added hosts_removed waiting_for",
        actor=told.actor,
        warnings=told.warnings,
        steps=[_step(each) for each in whole.steps if not each.parked],
        error=whole.error and _failure(whole.error),
    )


def _step(whole: Step) -> Step:
    fields = "device kind phase partition effect members state started_at ended_at duration_ms group service"
    return only(whole, Step, fields, error=whole.error and audience.DEVICE_ERROR)


def _failure(whole: Failure) -> Failure:
    detail = "It was interrupted. Ask again." if whole.code == "interrupted" else audience.DEVICE_ERROR
    return only(whole, Failure, "code device", detail=detail)


def event(whole: Event, actor: str | None) -> Event:
    """Takes an event of a type in `EVENTS` or `FINDING_FAMILIES`, and the actor that its operation tells of."""
    family, _, code = whole.type.partition(".")
    told = Told(audience.finding(code, family), _FINDING) if family in FINDING_FAMILIES else EVENTS[whole.type]
    data = {key: whole.data[key] for key in told.keys.split() if key in whole.data}
    if family in FINDING_FAMILIES and "own_members" in whole.data:  # Those at fault can be another tenant's.
        data["members"] = whole.data["own_members"]
    spelt = {key: _SPELT.get(key, str)(value) for key, value in data.items()}
    detail = told.words.format_map(defaultdict(str, spelt, tenant=whole.tenant or "", device=whole.device or ""))
    fields = "id at type severity tenant tenant_id device"
    return only(whole, Event, fields, detail=detail, actor=whole.actor and actor, data=data)
