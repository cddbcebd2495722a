"""Keep something outside fabricmgr in step with a topology, through outages of either."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from fabricmgr.cli import output
from fabricmgr.cli.app import Failed
from fabricmgr.client import ApiError, Unreachable

LONGEST_WAIT_S = 60


def keep_doing(step: Callable[[], None], interval_s: float) -> NoReturn:
    """Only a refusal that waiting cannot cure, such as a revoked token, ends this."""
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
        time.sleep(wait_s)


def deliver(text: str, path: Path, command: str | None) -> None:
    """Replace the file if it differs, then run the command.

    A marker beside the file outlives a failure or a crash, so the command is owed until it has once succeeded.
    """
    try:
        path = path.resolve()
        owed = path.with_name(f".{path.name}.pending")
        if path.exists() and not path.is_file():
            raise Failed(f"{path} is not a regular file, so it cannot be replaced.")
        if not path.exists() or path.read_bytes() != text.encode():
            if command:
                owed.touch()
            _replace(path, text.encode())
            output.note(f"Wrote {path}.")
        if command and owed.exists():
            if status := subprocess.run(command, shell=True, stdin=subprocess.DEVNULL).returncode:
                raise Failed(f"`{command}` failed with status {status}.")
            owed.unlink()
    except OSError as error:
        raise Failed(f"{path} cannot be written: {error.strerror}.") from None


def _replace(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, with the old one's permissions."""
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
