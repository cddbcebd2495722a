"""Template filters: how the console says and colours things."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from markupsafe import Markup

from fabricmgr.client.hostlist import fold, fold_gpus, of_window
from fabricmgr.models.fleet import DevicePartition
from fabricmgr.models.tenants import Operation, Step, TenantPartition, TenantQos
from fabricmgr.models.words import counted, duration, gpu_count, gpus_and_hosts, holdings, share, spelt, took

LOOKS = 56  # the stylesheet's eight hues in seven textures

_TONES = {
    "good": "ready isolated succeeded done verified healthy ok active",
    "busy": "running connecting changing planned scheduled",
    "warn": "unverified warning rolled_back rolling_back drifted paused cordoned deferred degraded",
    "idle": "info pending skipped view_only unknown foreign free held external expired booked ended",
}
_TONE = {state: tone for tone, states in _TONES.items() for state in states.split()}
_SPELT = {"nvlink": "NVLink", "pkey": "PKey", "tls": "TLS", "gpus": "GPUs"}


def tone(state: str) -> str:
    """Choose a state's colour. A state that is not known here is shown as bad, so that it is never overlooked."""
    return _TONE.get(state, "bad")


def label(code: str) -> str:
    first, *rest = code.split("_")
    return " ".join([_SPELT.get(first) or first.capitalize(), *(_SPELT.get(word, word) for word in rest)])


def ticks(text: str) -> Markup:
    """Sets what a message has in backticks as code."""
    parts = enumerate(re.split("`([^`]+)`", text))
    return Markup().join(Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in parts)


def sentence(text: str | None) -> str:
    """A device's error, which is written to follow a colon, standing alone."""
    return f"{text[0].upper()}{text[1:].rstrip('.')}." if text else ""


def look(holder: int | str) -> str:
    """The CSS class of a tenant's id or of a GPU's state."""
    return f"t{(int(holder) - 1) % LOOKS}" if str(holder).isdigit() else str(holder)


def number(count: int) -> str:
    return f"{count:,}"


def when(moment: datetime | None) -> Markup:
    """Show a time. The page's script turns it into an age, and keeps that current."""
    if moment is None:
        return Markup("never")
    utc = moment.astimezone(UTC)
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}" title="{0:%F %T} UTC">{0:%F %T} UTC</time>').format(utc)


def summary(operation: Operation) -> str:
    added, removed = gpu_count(operation.added), gpu_count(operation.removed)
    if operation.kind == "delete":
        return f"Delete {operation.tenant}"
    joining = gpus_and_hosts(added, len(operation.hosts_added))
    leaving = gpus_and_hosts(removed, len(operation.hosts_removed))
    moved = gpus_and_hosts(gpu_count(operation.moved), 0)
    if moved and not (joining or leaving):
        return f"Regroup {moved}"
    if moved and operation.kind == "allocate":
        return f"Regroup {moved}, and allocate {joining}"
    if operation.kind in ("allocate", "release"):
        return f"{label(operation.kind)} {joining or leaving or '0 GPUs'}"
    moves = [sign + what for sign, what in (("+", joining), ("\N{MINUS SIGN}", leaving)) if what]
    return " ".join([{"policy": "Change InfiniBand settings"}.get(operation.kind, label(operation.kind)), *moves])


def standing(partition: DevicePartition | TenantPartition) -> str:
    """One word for a partition: its status, or its health where that is the worse news."""
    if partition.status in ("breached", "unverified") or partition.health in ("healthy", "unknown"):
        return partition.status or "foreign"
    return partition.health


def action(step: Step) -> str:
    if step.parked:
        return f"Park {step.parked} again" if step.phase == "rollback" else f"Unpark {step.parked}"
    fence, member = ("PKey", "port") if step.kind == "subnet" else ("NVLink partition", "GPU")
    fence, members = f"{fence} {spelt(step.partition, step.group or step.service)}", counted(step.members, member)
    if step.phase == "rollback":
        return f"Undo {fence}" if step.effect == "delete" else f"Restore {fence}"
    if step.effect == "change" and not step.members:
        return f"Change the settings of {fence}"
    if step.effect == "change":
        return f"Add {members} to {fence}" if step.phase == "add" else f"Remove {members} from {fence}"
    return f"{label(step.effect)} {fence} with {members}"


def qos(own: TenantQos | None) -> str:
    forms = {"mtu_kib": "MTU {} KiB", "rate_gbps": "{:g} Gb/s", "service_level": "service level {}"}
    return ", ".join(forms[name].format(value) for name, value in own or () if value is not None)


@lru_cache(maxsize=4096)
def tray(gpus: str, whole: bool) -> Markup:
    """A row of a rack's picture. With `whole`, like GPUs are drawn as one, which keeps a large fleet light."""
    classes = [look(word.removesuffix("!")) + " ailing" * word.endswith("!") for word in gpus.split()]
    if whole and len(set(classes)) == 1:
        return Markup('<b class="{}"></b>').format(classes[0])
    return Markup("<b>{}</b>").format(Markup().join(Markup('<i class="{}"></i>').format(each) for each in classes))


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (tone, label, sentence, look, number, counted, gpu_count, when, duration, took, summary, action, tray)
} | {
    "share": share,
    "standing": standing,
    "ticks": ticks,
    "hostlist": fold_gpus,
    "fold": fold,
    "qos": qos,
    "holdings": holdings,
    "hardware": of_window,
}
