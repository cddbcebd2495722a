"""Where PostgreSQL's programs are, and how root can run a server that refuses to be root."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import NamedTuple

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


class _Disguise(NamedTuple):
    prefix: list[str]
    uid: int
    gid: int
    parent_mode: int = 0o700


def server_account(postgres: Path, folders: list[Path]) -> list[str]:
    """The command prefix under which `postgres` can work in `folders`, which are given to the account chosen.

    The parent of each folder must be ours too, since its mode is set. Nothing above those is touched.
    """
    if os.geteuid() != 0:
        return []
    refusal = "no account to run it as"
    for disguise in _disguises(folders[0]):
        try:
            for folder in folders:
                folder.parent.chmod(disguise.parent_mode)
                _give(folder, disguise.uid, disguise.gid)
            probe = ["/bin/sh", "-c", '"$0" --version && for folder; do cd "$folder" || exit; done', postgres, *folders]
            subprocess.run([*disguise.prefix, *map(str, probe)], cwd="/", capture_output=True, check=True)
        except subprocess.CalledProcessError as error:
            refusal = error.stderr.decode(errors="replace").strip()
        except OSError as error:
            refusal = str(error)
        else:
            return disguise.prefix
    raise ClusterError(
        f"PostgreSQL refuses to run as root, and neither setpriv nor unshare can run it as another account in "
        f"{folders[0].parent} ({refusal}). Run fabricmgr as an ordinary user, or set FABRICMGR_DATABASE_URL."
    )


def _disguises(data: Path) -> Iterator[_Disguise]:
    """Ways for root to be someone else, the least privileged first."""
    accounts = {account.pw_name: account for account in pwd.getpwall()}
    account = accounts.get("postgres") or accounts.get("nobody")
    if uid := data.parent.stat().st_uid:  # Under sudo, a user's cluster stays that user's.
        account = next((known for known in accounts.values() if known.pw_uid == uid), account)
    if account is None:
        return
    uid, gid = account.pw_uid, account.pw_gid
    switch = ["setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
    if account.pw_name != "nobody":  # Other services share that account, and must not reach the socket.
        yield _Disguise(switch, uid, gid, parent_mode=0o711)
    # A capability leads through closed folders such as /root; Docker grants only the second. The secure bit makes it
    # count for access(2), with which PostgreSQL looks for its own programs.
    for capability in ("+dac_read_search", "+dac_override"):
        keep = [f"--inh-caps={capability}", f"--ambient-caps={capability}", "--securebits=+no_setuid_fixup"]
        yield _Disguise([*switch, *keep], uid, gid)
    yield _Disguise(["unshare", "--user", f"--map-user={uid}", f"--map-group={gid}"], 0, 0)


def _give(folder: Path, uid: int, gid: int) -> None:
    if folder.stat().st_uid != uid:
        for path in (*folder.rglob("*"), folder):  # The folder last, so that an interrupted change is repeated.
            os.chown(path, uid, gid, follow_symlinks=False)
