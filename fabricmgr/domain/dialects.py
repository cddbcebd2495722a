"""What a driver may also offer to `fabricmgr qualify`: the differences between devices that it otherwise hides."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from fabricmgr.domain.devices import Partition


@dataclass(frozen=True, slots=True)
class Answer:
    """How a device answers where versions differ or the documents are silent."""

    value: str | None  # a short word for programs; None if the device gave no chance to see it
    detail: str


class Probes(Protocol):
    async def dialect(self, unused: int) -> Mapping[str, Answer]:
        """Ask such questions, by reads alone. No partition has the number `unused`."""


class ForcesNames(Protocol):
    async def create_named(self, partition: Partition) -> None:
        """Create it and send its name, even to a version that is not known to store names."""
