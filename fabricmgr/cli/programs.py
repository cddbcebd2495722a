"""Running a scheduler's own command, which already knows every way of signing in to its cluster."""

import subprocess
from collections.abc import Sequence

from fabricmgr.cli.app import Failed


def run(command: Sequence[str], timeout_s: float, stdin: str = "") -> str:
    """Return what the command prints. Any failure becomes `Failed`, with the command's last line of complaint."""
    try:
        result = subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", errors="replace", timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"{command[0]} timed out after {timeout_s:g} s, and was stopped.") from None
    except OSError as error:
        raise Failed(f"{command[0]} cannot be run: {error.strerror}. Install it, or add it to PATH.") from None
    if result.returncode:
        complaint = (result.stderr.strip() or result.stdout.strip()).rpartition("\n")[2]
        raise Failed(f"{command[0]} failed: {complaint.rstrip('.')}.")
    return result.stdout
