"""Ways to break the product, each with the rules that must then be reported. They run inside a replica's process."""

from dataclasses import replace

from fabricmgr.control.events.incidents import Incidents
from fabricmgr.control.evidence import audit as auditing
from fabricmgr.control.fencing import converge
from fabricmgr.control.identity.access_log import AccessLog
from fabricmgr.control.operations import saga
from fabricmgr.control.reconcile import reconciler
from fabricmgr.domain import audit, planner, status
from fabricmgr.store.operations import allocations

BREAKS = {}


def breaks(*rules):
    def register(patch):
        BREAKS[patch.__name__] = patch, set(rules)
        return patch

    return register


@breaks("tenants mixed")
def leave_ports_behind():
    def diff(*arguments, **options):
        writes = planner.diff(*arguments, **options)
        return [each for each in writes if each.verb in ("create", "add") or not min(each.members).startswith("0x")]

    converge.diff = reconciler.diff = diff
    audit._extra_members = lambda _: frozenset()  # or we would notice them, and not hand their GPUs out


@breaks("removed what is kept")
def rebuild_to_grow():
    def target(change, stage):
        sound = sound_target(change, stage)
        return replace(sound, members=change.after - change.before) if stage is saga.Stage.ADD else sound

    sound_target, saga.PartitionChange.target = saga.PartitionChange.target, target


@breaks("acknowledged change lost")
def forget_releases():
    commit = allocations.commit
    allocations.commit = lambda tx, tenant_id, joining, leaving: commit(tx, tenant_id, joining, [])


@breaks("access log wrong")
def log_no_access():
    AccessLog.note = lambda *_: None


@breaks("said verified", "said isolated", "incident missing")
def say_all_is_well():
    async def note(*_, **__):
        pass

    status._judge = lambda *_: "verified"
    auditing.verdict = lambda _: "isolated"
    Incidents.note = note


@breaks("GPU leaked")
def hold_for_ever():
    async def let_go(*_):
        pass

    allocations.let_go = let_go


@breaks("devices differ")
def never_repair():
    reconciler.Reconciler._start_repairs = lambda *_, **__: 1
