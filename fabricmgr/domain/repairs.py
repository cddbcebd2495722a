"""When an automatic repair may go on, and what it waits for if it may not."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from fabricmgr.domain.health import RepairPolicy

HaltCause: TypeAlias = Literal["limit", "recovery"]
RepairState: TypeAlias = Literal["waiting", "joining", "retiring", "done", "cancelled"]

MANUAL = "A person, since its tenant has `repair: manual`. `fabricmgr replace` swaps the tray."
HALTS: dict[str, str] = {
    "limit": "More trays failed within an hour than `repairs_per_hour` allows. "
    "Check that they really have, then run `fabricmgr repairs resume`.",
    "recovery": "The database may have lost commits, and with them a repair. "
    "Check the tenants' trays, then run `fabricmgr repairs resume`.",
}


class MustWait(Exception):
    """A repair cannot go on yet, and nothing was changed."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code, self.detail = code, detail


class OverLimit(MustWait):
    """This repair would be one more than the hour allows, so all must stop."""

    def __init__(self) -> None:
        super().__init__("halted", HALTS["limit"])


@dataclass(frozen=True, slots=True)
class Circumstances:
    """All that decides whether one repair may go on."""

    policy: RepairPolicy
    failed: bool  # Some source still finds fault with the tenant's GPUs on the tray.
    cordon: str | None  # one that no repair has set
    paused: str | None  # of the rack, or of the subnet on which its ports are down
    rack_down: bool  # Its controller cannot be read, or reports itself unhealthy.
    halted: HaltCause | None
    repairs_per_hour: int
    others_this_hour: int


def check_spare_may_join(now: Circumstances) -> None:
    """Raise `MustWait` unless the tray should be replaced now. Planned work comes first, so that it halts nothing."""
    if not now.failed:
        raise MustWait("stale", "The tray has recovered.")
    if now.policy == "manual":
        raise MustWait("manual", MANUAL)
    if now.cordon is not None:
        raise MustWait("cordoned", f"The tray is cordoned ({now.cordon}), so someone may be working on it.")
    if now.paused is not None:
        raise MustWait("paused", f"Writes are paused ({now.paused}).")
    if now.halted:
        raise MustWait("halted", HALTS[now.halted])
    if now.rack_down:
        raise MustWait("device_unavailable", "The rack's controller cannot be read, or reports itself unhealthy.")
    if now.others_this_hour >= now.repairs_per_hour:
        raise OverLimit


def check_tray_may_leave(now: Circumstances) -> None:
    """A repair within the limit is finished, as its tenant was told, unless our record of it is in doubt."""
    if now.halted == "recovery":
        raise MustWait("halted", HALTS[now.halted])
