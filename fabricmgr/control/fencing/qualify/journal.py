"""What a run may touch, kept on disk from before its first write until all is put back.

A run that was killed leaves its journal, and the next one puts things back from that alone.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fabricmgr.domain.adoption import TRIAL_PREFIX
from fabricmgr.domain.devices import Member, Partition
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import DeviceKind


class Scope(BaseModel):
    """All that a run may do on one device."""

    device: str
    kind: DeviceKind
    address: str
    domain_uuid: str | None
    partitions: dict[int, str]  # the trial partitions' names, by number
    members: dict[Member, str]  # what may be put in them, each with its tray
    borrowed: frozenset[Member] = frozenset()  # GPUs that belong in the factory default partition
    default_by_uid: bool = False
    shared_pkeys: frozenset[int] = frozenset()
    lands_until: float = 0  # the time of day until which a write may still take effect

    def owns(self, partition: Partition) -> bool:
        """Whether it is a trial partition. Where the device stores no name, its members have to tell."""
        if partition.number not in self.partitions:
            return False
        if partition.name is None:
            return partition.members <= self.members.keys()
        return partition.name == self.partitions[partition.number]

    def spell(self, number: int) -> str:
        return f"PKey {number:#x}" if self.kind == "subnet" else f"partition {number}"


class Journal(BaseModel):
    run: str
    nodes: list[str]
    server: str | None  # the address of the server on which the trays are cordoned
    scopes: list[Scope]


class Journals:
    """The journals in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, journal: Journal) -> Path:
        return self._folder / f"{journal.run}.json"

    def unfinished(self) -> Iterator[Journal]:
        for path in sorted(self._folder.glob("*.json")):
            try:
                yield Journal.model_validate_json(path.read_bytes())
            except (OSError, ValidationError):
                advice = f"Look for partitions named {TRIAL_PREFIX}… on the devices, then delete that file."
                raise Rejected("invalid_request", f"The journal {path} cannot be read. {advice}") from None

    def save(self, journal: Journal) -> None:
        """Replace the file in one step, so that neither a crash nor a power cut leaves half of it."""
        draft = self.path(journal).with_suffix(".draft")
        with draft.open("w", encoding="utf-8") as file:
            file.write(journal.model_dump_json(indent=2))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path(journal))
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def discard(self, journal: Journal) -> None:
        self.path(journal).unlink(missing_ok=True)


@contextmanager
def locked(data_dir: Path) -> Iterator[Journals]:
    """Hold the journals for one run, so that no run takes a living one's journal for a dead one's."""
    folder = data_dir.expanduser() / "qualify"
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Rejected("invalid_request", "Another `fabricmgr qualify` is running here. Wait for it.") from None
        except OSError as error:
            detail = f"The journal cannot be kept in {folder}: {error.strerror}. Set FABRICMGR_DATA_DIR."
            raise Rejected("invalid_request", detail) from None
        yield Journals(folder)
