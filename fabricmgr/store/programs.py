"""Where PostgreSQL's programs are."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path

# Where the Makefile installs PostgreSQL when it may not install it for the whole machine.
PRIVATE_INSTALL = Path(sys.prefix) / "postgresql"

# Debian, RHEL and Homebrew keep the server's programs off PATH.
SYSTEM_INSTALLS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
)


class ClusterError(Exception):
    """The private cluster cannot run. The message says why, and is meant for the user."""


def find_program(name: str, major: str | None = None) -> Path:
    """One of PostgreSQL's programs, of the given major version if that matters."""
    found = [Path(path).absolute() for folder in _folders() if (path := shutil.which(name, path=folder))]
    for program in found:
        if major is None or _major(program) == major:
            return program
    if major is None:
        raise ClusterError(
            f"PostgreSQL's program '{name}' is not installed. Install it with 'apt install postgresql', "
            "'dnf install postgresql-server', 'brew install postgresql@17' or 'conda install -c conda-forge "
            "postgresql', or put its folder on PATH."
        )
    others = ", ".join(sorted({version for program in found if (version := _major(program))})) or "none"
    raise ClusterError(
        f"This data needs '{name}' of PostgreSQL {major}, which is not installed (found: {others}). Install it with "
        f"'apt install postgresql-{major}', 'brew install postgresql@{major}' or 'conda install -c conda-forge "
        f"postgresql={major}', or put its folder on PATH."
    )


def _folders() -> Iterator[str]:
    yield from os.get_exec_path()
    yield str(PRIVATE_INSTALL / "bin")
    yield from (f"{prefix}/bin" for prefix in (sys.prefix, os.environ.get("CONDA_PREFIX")) if prefix)
    for pattern in SYSTEM_INSTALLS:
        yield from sorted(glob(pattern), key=lambda path: [int(n) for n in re.findall(r"\d+", path)], reverse=True)


def _major(program: Path) -> str | None:
    banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return match[1] if (match := re.search(r"\(PostgreSQL\) (\d+)", banner)) else None
