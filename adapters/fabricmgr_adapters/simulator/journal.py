"""The record of every write, and of every breach of isolation that one caused."""

import itertools
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

Call = Literal["create", "delete", "add", "remove", "replace", "qos", "sharp"]
Origin = Literal["client", "late", "outside"]
KEPT = 100_000


@dataclass(slots=True)
class Write:
    device: str
    call: Call
    target: int | str | None
    name: str
    members: list[str]
    gpus: list[tuple[str, int]]
    origin: Origin = "client"
    outcome: Literal["pending", "applied", "partial", "refused", "dropped"] = "pending"
    code: int | str | None = None
    fault: str | None = None
    gateway: str | None = None
    seq: int = 0
    time: float = field(default_factory=time.time)
    applied_at: float | None = None
    limited: list[str] = field(default_factory=list)  # those of its members that join a PKey as limited ones


@dataclass(frozen=True, slots=True)
class Violation:
    kind: Literal["port_in_two_pkeys", "tenants_mixed"]
    detail: str
    gpus: list[tuple[str, int]]
    origin: Origin
    write: Write


class Journal:
    def __init__(self) -> None:
        self.writes: deque[Write] = deque(maxlen=KEPT)
        self.violations: list[Violation] = []
        self._seq = itertools.count(1)

    def record(self, write: Write) -> None:
        write.seq = next(self._seq)
        self.writes.append(write)

    def clear(self) -> None:
        self.writes.clear()
        self.violations.clear()
