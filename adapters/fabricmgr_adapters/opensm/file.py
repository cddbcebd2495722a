"""OpenSM's two files: the partitions file, which is replaced in one step, and the pid file. These calls block."""

import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fabricmgr.domain.devices import OutcomeUnknown, Refused, Temporary, Unreachable

_LARGEST_BYTES = 64 << 20
_QUIET_S = 0.25


class PartitionsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: bytes | None = None

    def read(self) -> bytes | None:
        """None if it is missing."""
        try:
            with self.path.open("rb") as file:
                content = file.read(_LARGEST_BYTES + 1)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise Unreachable(f"the agent cannot read {self.path}: {error.strerror}") from None
        if len(content) > _LARGEST_BYTES:
            raise Unreachable(f"{self.path} is larger than {_LARGEST_BYTES >> 20} MiB")
        return content

    @contextmanager
    def locked(self) -> Iterator[bytes | None]:
        """Its content, while no other agent, and no script that runs under `flock` on its folder, can change it."""
        try:
            folder = os.open(self.path.resolve().parent, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise Refused(f"the agent cannot open the folder of {self.path}: {error.strerror}") from None
        try:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Temporary(f"another program has locked the folder of {self.path}") from None
            content = self.read()
            if content is None or (content != self._written and self._just_modified()):
                time.sleep(_QUIET_S)  # An editor may be halfway through saving it. `replace` then sees the rest.
            yield content
        finally:
            os.close(folder)

    def replace(self, old: bytes | None, new: bytes) -> None:
        """Any sweep may read the file, so it is whole at every instant: the draft is on disk before it is renamed."""
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.fabricmgr")
        try:
            draft.unlink(missing_ok=True)  # A crash may have left one.
            with draft.open("xb") as file:
                _copy_rights(target, file.fileno())
                file.write(new)
                file.flush()
                os.fsync(file.fileno())
            if self.read() != old:
                raise Temporary(f"someone else is editing {self.path}")
            draft.replace(target)
        except OSError as error:
            raise Refused(f"the agent cannot write {self.path}, which is unchanged: {error.strerror}") from None
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)
        self._written = new
        try:
            _sync_folder(target.parent)
        except OSError as error:
            raise OutcomeUnknown(f"{self.path} was replaced, but a crash may undo that: {error.strerror}") from None

    def _just_modified(self) -> bool:
        with suppress(OSError):
            return 0 <= time.time() - self.path.stat().st_mtime < _QUIET_S
        return True


def _copy_rights(source: Path, descriptor: int) -> None:
    """OpenSM must still be able to read the file, whatever the agent's umask."""
    try:
        rights = source.stat()
    except FileNotFoundError:
        return os.fchmod(descriptor, 0o644)
    os.fchown(descriptor, rights.st_uid, rights.st_gid)
    return os.fchmod(descriptor, stat.S_IMODE(rights.st_mode))


def _sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


class Daemon:
    """The OpenSM that a pid file names. The file is read each time, since OpenSM may have been restarted."""

    def __init__(self, pid_file: Path) -> None:
        self.pid_file = pid_file

    def runs(self) -> bool:
        return self._signal(0)

    def reload(self) -> bool:
        return self._signal(signal.SIGHUP)

    def _signal(self, number: int) -> bool:
        try:
            pid = int(self.pid_file.read_text())
            # A stale file may name another process by now, which SIGHUP would end.
            name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
            if name != "opensm" or rest.startswith("Z"):
                return False
            os.kill(pid, number)
        except (OSError, ValueError):
            return False
        return True
