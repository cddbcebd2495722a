"""Cordons, pauses, tray replacement and wipes."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias

from pydantic import Field, model_validator

from fabricmgr.models.base import HostName, Input, Moment, Name, Output, Text
from fabricmgr.models.site import Node
from fabricmgr.models.tenants import NodeGpus, Operation, Selector

RESTORED = "restored from a backup"  # the reason for the pause that a restore leaves
RecoveryCause: TypeAlias = Literal["restore", "failover"]

Reason = Annotated[Text, Field(min_length=1)]
_BY_WINDOW = "The maintenance window that set it, and that alone lifts it. Null if a person did."


class SitePause(NamedTuple):
    reason: str | None  # None if the site is not paused
    recovery: RecoveryCause | None


class Uncordon(Input):
    gpus: list[Selector] = Field(default=[], description="A node without `indices` means the tray itself.")
    racks: list[Name] = []

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.gpus and not self.racks:
            raise ValueError("give `gpus` or `racks`")
        return self


class Cordon(Uncordon):
    reason: Reason


class Pause(Input):
    device: Name | None = Field(None, description="A rack or subnet. Left out, the whole site.")
    reason: Reason
    restored: bool = Field(False, description="The database was put back in time, so resuming must check it.")

    @model_validator(mode="after")
    def _restores_the_site(self) -> Self:
        if self.restored and self.device:
            raise ValueError("`restored` is said of the whole site: leave `device` out")
        if self.reason == RESTORED and not self.device:  # The first release's clients say it with this reason.
            self.restored = True
        return self


class Resume(Input):
    device: Name | None = Field(None, description="A rack or subnet. Left out, the whole site.")
    force: bool = Field(False, description="After a restore: resume although the fabric differs.")


class Replacement(Input):
    node: HostName = Field(description="The tray to take out.")
    spare: HostName | None = Field(None, description="Left out, a free tray is chosen, in the same rack if possible.")
    reason: Reason = "failed"  # The cordon stays even if the replacement rolls back.


class Wipe(Input):
    gpus: list[Selector] = []
    hosts: list[HostName] = Field([], max_length=10_000, description="Nodes without GPUs.")
    started_at: Moment | None = Field(
        None, description="When the wipe began. It is refused if the node has been released again since."
    )

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.gpus and not self.hosts:
            raise ValueError("give `gpus` or `hosts`")
        return self


class Cordoned(Output):
    rack: str
    node: str | None
    index: int | None
    reason: str
    window: int | None = Field(None, description=_BY_WINDOW)


class PausedDevice(Output):
    device: str
    reason: str
    window: int | None = Field(None, description=_BY_WINDOW)


class Maintenance(Output):
    paused: str | None = Field(description="Why writes to the whole site are paused.")
    recovery: RecoveryCause | None = Field(None, description="Set while that pause awaits a recovery.")
    paused_devices: list[PausedDevice]
    uncompared: list[str] = Field([], description="Devices that get no write until they agree with the database.")
    busy: list[str] = Field(description="Paused devices on which work that began earlier has not ended.")
    settles_at: datetime | None = Field(description="Until when an unanswered write to a paused device may land.")
    cordons: list[Cordoned]
    awaiting_wipe: list[NodeGpus]
    hosts_awaiting_wipe: list[str] = []


class Wiped(Output):
    gpus: list[NodeGpus] = Field(description="Those that were waiting for this.")
    hosts: list[str] = []


class NodeResult(Output):
    node: Node
    changes: list[str]
    dry_run: bool
    operations: list[Operation] = Field(description="One for each tenant whose GPUs' ports changed.")
