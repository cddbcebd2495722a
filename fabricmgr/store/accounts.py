"""How root can run a PostgreSQL server, which refuses to be root."""

import os
import pwd
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fabricmgr.store.programs import ClusterError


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
