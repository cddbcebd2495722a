"""What a witness sees on an InfiniBand fabric: the ports' own PKey tables, and the subnet managers that write them.

A subnet manager's record can be right while the fabric is open, so only these readings prove isolation.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol, TypeAlias

Unreadable: TypeAlias = Literal["down", "silent"]
"""`down`: no link leads to the port, so it carries no traffic. `silent`: its link is up, but it gave no table."""

FaultCode: TypeAlias = Literal[
    "partitions_file_damaged",  # Our own entries are damaged or gone.
    "partitions_file_invalid",  # The administrator's lines are at fault, and every write is refused.
    "tables_stale",  # Some ports' tables are not what a sound file says.
    "no_master_sm",
    "unknown_sm",
    "standby_differs",  # A standby would apply another file at failover, or its file cannot be read.
]


@dataclass(frozen=True, slots=True)
class PortTable:
    """One PKey table. Keys have 15 bits, so the default PKey is 0x7fff whichever its membership."""

    full: frozenset[int] = frozenset()
    limited: frozenset[int] = frozenset()
    index0: int | None = None  # The key in slot 0, which NCCL uses. None if the slot is empty.

    @property
    def keys(self) -> frozenset[int]:
        return self.full | self.limited


@dataclass(frozen=True, slots=True)
class ManagerReading:
    """A subnet manager that runs on the fabric."""

    guid: str  # its port's
    description: str
    state: Literal["master", "standby", "discovering", "inactive", "silent"]
    priority: int = 0


@dataclass(frozen=True, slots=True)
class FabricFault:
    """Something that has put the tables in doubt, or will at the next sweep or failover."""

    code: FaultCode
    detail: str  # Says what to do. It names no tenant and no tenant's port.
    mendable: bool = False  # `Mender.mend` can put it right.


@dataclass(frozen=True, slots=True)
class TableReading:
    """Ports are keyed by GUID. One that is in neither `tables` nor `unreadable` was not asked for, or is down."""

    read_at: datetime  # When it was asked for, by the caller's clock. Every table was read after that.
    tables: Mapping[str, PortTable]
    unreadable: Mapping[str, Unreadable] = field(default_factory=dict)
    switch_tables: Mapping[str, PortTable] = field(default_factory=dict)  # The switch port's copy, where it differs.
    managers: Sequence[ManagerReading] = ()
    faults: Sequence[FabricFault] = ()


class Witness(Protocol):
    """Built from an `Endpoint` like any driver, and found in the entry-point group `fabricmgr.witnesses`."""

    async def tables(self, ports: Collection[str] | None = None) -> TableReading:
        """Read these ports now, or every host's port. Raises any `DeviceError` but `OutcomeUnknown`."""

    async def close(self) -> None: ...


class Mender(Protocol):
    """A subnet's driver that reports mendable faults. Other drivers need not have this."""

    async def mend(self) -> None:
        """Rewrite our entries as they stand, and have every table that differs from them written again.

        It adds no port to a PKey's record, so it needs no claim and is safe to repeat.
        """
