"""What the agent's routes take and return, besides the domain's own types.

Decoding checks every constraint here, and only values that have passed them reach the partitions file.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from fabricmgr.domain.devices import DeviceError, OutcomeUnknown, Qos, Refused, Temporary, Unreachable

Guid: TypeAlias = Annotated[str, Meta(pattern=r"\A0x(?!0{16})[0-9a-f]{16}\Z")]
# An agent that predates services refuses this name, where it would ignore a new field and make the ports full members.
SERVICE_ENTRY = "fabricmgr-service"
Name: TypeAlias = Annotated[str, Meta(pattern=rf"\A([A-Za-z][A-Za-z0-9_]{{0,127}}|{SERVICE_ENTRY})\Z")]
Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=86_400)]
Verb: TypeAlias = Literal["create", "add", "remove", "delete", "set_qos"]

ERRORS: dict[str, tuple[type[DeviceError], int]] = {
    "refused": (Refused, 422),
    "temporary": (Temporary, 409),
    "unreachable": (Unreachable, 503),
    "outcome_unknown": (OutcomeUnknown, 504),
}


class Problem(Struct):
    code: str  # One of `ERRORS`, which says whether a write may have taken effect.
    detail: str


class Ports(Struct):
    ports: list[Guid] | None = None


class Entry(Struct, frozen=True):
    """One PKey of ours in the partitions file. Its ports are full members, with the key in slot 0."""

    key: Annotated[int, Meta(ge=1, le=0x7FFE)]
    name: Name | None
    ports: frozenset[Guid]
    qos: Qos | None = None

    @property
    def limited(self) -> bool:
        """Whether it is instead our part of a service's PKey, whose ports are limited members."""
        return self.name == SERVICE_ENTRY


class Edit(Struct):
    verb: Verb
    entry: Entry
    within_s: Seconds


class Mend(Struct):
    within_s: Seconds


class Follow(Struct):
    """All our entries, for the agent of another subnet manager."""

    entries: list[Entry]
    spare_ports: frozenset[Guid]
    within_s: Seconds


class FileStatus(Struct):
    ours: str  # Digests of what each part means, so that comments and spacing may differ.
    theirs: str
    damaged: bool
    invalid: bool
    opensm_runs: bool


class Status(Struct):
    guid: str  # of the agent's own port
    file: FileStatus | None


class Versions(Struct):
    """Each changes when what it names may have changed."""

    hardware: str
    tables: int
    file: FileStatus
