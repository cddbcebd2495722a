"""Back the database up with pg_dump, and put a backup back so that nothing is written to a device because of it."""

import asyncio
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import asyncpg

from fabricmgr.models.maintenance import RESTORED
from fabricmgr.models.tenants import Failure
from fabricmgr.store import migrate
from fabricmgr.store.database import Database
from fabricmgr.store.events import events, gaps
from fabricmgr.store.events.events import NewEvent
from fabricmgr.store.operations import operations
from fabricmgr.store.programs import find_program
from fabricmgr.store.recovery import doubt, precautions
from fabricmgr.store.site import windows

_QUARANTINE = f"""
SET search_path = public;
DELETE FROM replicas;
DELETE FROM sessions;
UPDATE site SET paused = '{RESTORED}';
DO $$ BEGIN UPDATE site SET recovery = 'restore';
EXCEPTION WHEN undefined_column THEN NULL; END $$; -- An older backup gets it from its migration.
UPDATE devices SET state = 'connecting', error = NULL WHERE address IS NOT NULL;
{";".join(doubt.SKIP_LOST_IDS)};
"""
_INTERRUPTED = Failure(code="interrupted", detail="It was running when the backup that was restored was taken.")


class BackupError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _State:
    tables: int
    ours: bool
    servers: int


async def backup(url: str, file: Path) -> None:
    """One consistent snapshot, while servers run. The file appears whole or not at all, for its owner's eyes only."""
    state = await _state(url)
    if not state.ours:
        raise BackupError("This database holds nothing of fabricmgr's. Check FABRICMGR_DATABASE_URL and _DATA_DIR.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".fabricmgr-") as folder:
            draft = Path(folder, "backup")
            await _run("pg_dump", url, "--format=custom", f"--file={draft}")
            draft.chmod(0o600)
            draft.replace(file)
    except OSError as error:
        raise BackupError(f"Cannot write {file}: {error.strerror}.") from None


async def restore(url: str, file: Path, actor: str, *, replace: bool = False) -> None:
    """Put a backup back.

    The data and the pause arrive in one transaction, so no server can ever find the one without the other.
    """
    state = await _state(url)
    if state.servers:
        raise BackupError("A fabricmgr server is using this database. Stop them all first.")
    if state.tables and not state.ours:
        raise BackupError("This database holds another program's tables. Restore into an empty one.")
    if state.tables and not replace:
        raise BackupError("This database is not empty. Add --replace to discard everything in it.")
    later, later_windows = await _precautions(url) if state.tables else ([], [])
    with tempfile.TemporaryDirectory(prefix="fabricmgr-") as folder:
        script = Path(folder, "restore.sql")
        await _run("pg_restore", None, "--no-owner", "--no-privileges", f"--file={script}", str(file.absolute()))
        steps = ["--command=DROP SCHEMA public CASCADE; CREATE SCHEMA public"] if state.tables else []
        steps += [f"--file={script}", f"--command={_QUARANTINE}"]
        await _run("psql", url, "--no-psqlrc", "--quiet", "--single-transaction", "--set=ON_ERROR_STOP=1", *steps)
    database = Database(url, connections=1)
    try:
        await migrate.migrate(database)
        async with database.transaction() as tx:
            await gaps.record_loss(tx)
            await doubt.notice_timeline(tx)  # Another cluster has another, which is no failover.
            await doubt.hold_unwiped(tx)
            await doubt.doubt_ends(tx)
            await precautions.add(tx, later)
            await windows.carry(tx, later_windows)
            orphans = await operations.disown_orphans(tx, _INTERRUPTED)
            detail = "The database was restored from a backup, and the site is paused. Later events are lost."
            news = NewEvent("recovery.restored", detail, "warning", actor=actor)
            await events.append(tx, [news, *map(events.about, orphans)])
    finally:
        await database.close()


async def _precautions(url: str) -> tuple[list[precautions.Precaution], list[object]]:
    database = Database(url, connections=1)
    try:
        async with database.statements() as db:
            return await precautions.read(db), list(await windows.to_carry(db))
    except asyncpg.PostgresError:  # Damage may be the reason for the restore, and must not prevent it.
        return [], []
    finally:
        await database.close()


async def _state(url: str) -> _State:
    database = Database(url, connections=1)
    try:
        async with database.statements() as db:
            rows = await db.rows(
                """SELECT (SELECT count(*) FROM pg_tables WHERE schemaname = 'public') AS tables,
                    to_regclass('allocations') IS NOT NULL AND to_regclass('pkeys') IS NOT NULL AS ours,
                    (SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                        AND application_name = 'fabricmgr' AND pid <> pg_backend_pid()) AS servers"""
            )
        return _State(**rows[0])
    finally:
        await database.close()


async def _run(program: str, url: str | None, *arguments: str) -> None:
    environment = dict(os.environ)
    if url:
        address, password = without_password(url)
        arguments = f"--dbname={address}", "--no-password", *arguments
        environment |= {"PGPASSWORD": password} if password else {}
    command = [str(find_program(program)), *arguments]
    done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, errors="replace")
    if done.returncode:
        raise BackupError(f"Nothing was changed. {done.stderr.strip()[-1000:]}")


def without_password(url: str) -> tuple[str, str | None]:
    """Take the password out of a URL, since anyone on the host can read a command line."""
    parts = urlsplit(url)
    user, at, hosts = parts.netloc.rpartition("@")
    name, _, password = user.partition(":")
    options = [each.partition("=") for each in parts.query.split("&") if each]
    password = next((value for key, _, value in options if key == "password"), password)
    query = "&".join("".join(option) for option in options if option[0] != "password")
    return f"{parts.scheme}://{name}{at}{hosts}{parts.path}{'?' * bool(query)}{query}", unquote(password) or None
