"""Keep something outside fabricmgr in step with a topology, through outages of either."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from fabricmgr.cli import output
from fabricmgr.cli.app import Failed
from fabricmgr.client import ApiError, Unreachable

LONGEST_WAIT_S = 60
COMMAND_TIMEOUT_S = 60


def keep_doing(step: Callable[[], None], interval_s: float, wait: Callable[[float], None] = time.sleep) -> NoReturn:
    """Repeat the step. Only a refusal that waiting cannot cure, such as a revoked token, ends this."""
    trouble, wait_s = None, interval_s
    while True:
        try:
            step()
        except (ApiError, Unreachable, Failed) as error:
            if isinstance(error, ApiError) and error.problem.status in (400, 401, 403, 404):
                raise
            if str(error) != trouble:
                output.warn(f"{error} Trying again.")
            trouble = str(error)
            wait_s = min(2 * wait_s, max(interval_s, LONGEST_WAIT_S)) if isinstance(error, Failed) else interval_s
        else:
            if trouble:
                output.note("In step again.")
            trouble, wait_s = None, interval_s
        wait(wait_s)


def deliver(text: str, path: Path, command: str | None, timeout_s: float = COMMAND_TIMEOUT_S) -> None:
    """Replace the file if it differs, then run the command."""
    with closing(Delivery(path, command, timeout_s)) as delivery:
        delivery.write(text)
        delivery.finish()


class Delivery:
    """A file, and a command that is to run after each change of it.

    A marker beside the file outlives a failure or a crash, so the command is pending until it has once succeeded. The
    command runs in the background, so the file stays current however long it takes.
    """

    def __init__(self, path: Path, command: str | None, timeout_s: float = COMMAND_TIMEOUT_S) -> None:
        self._path = path.resolve()
        self._pending = self._path.parent / f".{self._path.name}.pending"
        self._command, self._timeout_s = command, timeout_s
        self._process: subprocess.Popen[bytes] | None = None
        self._deadline = 0.0
        self._outdated = False  # the file has changed since the running command started
        self._trouble: str | None = None
        self._retry_at = self._backoff_s = 0.0

    def write(self, text: str) -> bytes | None:
        """Replace the file if it differs, and return what it held before."""
        with self._writing():
            if self._path.exists() and not self._path.is_file():
                raise Failed(f"{self._path} is not a regular file, so it cannot be replaced.")
            old = self._path.read_bytes() if self._path.exists() else None
            if old != text.encode():
                if self._command:
                    self._pending.touch()
                _replace(self._path, text.encode())
                self._outdated, self._retry_at = True, 0.0
                output.note(f"Wrote {self._path}.")
        return old

    def finish(self) -> None:
        """Run the command if it is pending, and wait for it."""
        self._run_until(math.inf)

    def wait(self, seconds: float) -> None:
        """Let this much time pass while the command runs. A failure is reported, and retried ever less often."""
        until = time.monotonic() + seconds
        try:
            if time.monotonic() >= self._retry_at and self._run_until(until):
                if self._trouble:
                    output.note("In step again.")
                self._trouble, self._backoff_s = None, 0.0
        except Failed as error:
            if str(error) != self._trouble:
                output.warn(f"{error} Trying again.")
            self._trouble, self._backoff_s = str(error), min(2 * (self._backoff_s or seconds), LONGEST_WAIT_S)
            self._retry_at = time.monotonic() + self._backoff_s
        time.sleep(max(0, until - time.monotonic()))

    def close(self) -> None:
        """End the command if it still runs, with whatever its shell started."""
        if self._process:
            with suppress(ProcessLookupError, PermissionError):  # sudo's children are not ours to end
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
            self._process = None

    def _run_until(self, until: float) -> bool:
        """Start the command if it is pending, and return whether it has succeeded by then. Raises `Failed`."""
        with self._writing():
            if self._process is None:
                if not (self._command and self._pending.exists()):
                    return False
                self._process = subprocess.Popen(self._command, shell=True, stdin=subprocess.DEVNULL, process_group=0)
                self._deadline, self._outdated = time.monotonic() + self._timeout_s, False
            try:
                status = self._process.wait(max(0, min(until, self._deadline) - time.monotonic()))
            except subprocess.TimeoutExpired:
                if time.monotonic() < self._deadline:
                    return False
                self.close()
                raise Failed(f"`{self._command}` timed out after {self._timeout_s:g} s, and was stopped.") from None
            self._process = None
            if status:
                raise Failed(f"`{self._command}` failed with status {status}.")
            if not self._outdated:
                self._pending.unlink(missing_ok=True)
            return True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failed(f"{self._path} cannot be written: {error.strerror}.") from None


def _replace(path: Path, content: bytes) -> None:
    """Replace a file atomically. Readers see the old file or the new one, with the old one's permissions."""
    old = path.stat() if path.exists() else None
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, old.st_mode & 0o777 if old else 0o644)
            if old:
                with suppress(PermissionError):  # only root can give a file away
                    os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
