"""A private PostgreSQL cluster that lives as long as the process that owns it.

It has no TCP port, and its socket is in a folder closed to other accounts, which is why it asks for no password.
Under the data folder it keeps:

    postgres/data/        the cluster, renamed into place once it is whole
    postgres/server.log   the output of the present run; server.log.old is that of the one before
    postgres/owner.lock   held by the owner: a second owner is refused
    postgres/server.lock  held by PostgreSQL's processes too: a new owner waits for a dead one's server to stop
"""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, NamedTuple, Self
from urllib.parse import quote

from fabricmgr.store.accounts import server_account
from fabricmgr.store.programs import ClusterError, find_program

__all__ = ["Cluster", "ClusterError", "find_program", "running_url"]

NAME = "fabricmgr"
PORT = 5432  # Only a part of the socket's name. URLs spell it out so that PGPORT cannot change it.
SCRATCH_PREFIX = "fabricmgr-postgres-"
PATIENCE_S = 300  # Recovery after a crash replays up to a checkpoint's worth of writes.


class Cluster:
    """A private PostgreSQL.

    With no `data_dir`, the data is thrown away at the end. Without `durable`, a power cut may corrupt it.
    """

    def __init__(self, data_dir: Path | None, *, durable: bool = True) -> None:
        self._data_dir = data_dir
        self._durable = durable
        self._keeper = _Keeper()
        self._home = (data_dir or self._keeper.scratch).expanduser().resolve() / "postgres"
        self._data = self._home / "data"
        self._log = self._home / "server.log"
        self._sockets = self._keeper.scratch / "socket"
        self._server: subprocess.Popen[bytes] | None = None
        self._locks = ExitStack()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def url(self, database: str = NAME) -> str:
        return _url(self._sockets, database)

    @property
    def pid(self) -> int | None:
        return self._server.pid if self._server and self._server.poll() is None else None

    def start(self) -> None:
        """Return once the server takes connections. The first start creates the cluster."""
        if self.pid:
            return
        self.stop()
        try:
            self._launch()
        except BaseException as error:
            self.stop(immediate=True)
            if isinstance(error, OSError):
                raise ClusterError(f"Cannot keep a database in {self._home.parent}: {error}") from error
            raise

    def stop(self, *, immediate: bool = False) -> None:
        """Stop the server, keeping its data and URL for the next start. An immediate stop is as abrupt as a crash."""
        if self._server:
            self._server.send_signal(signal.SIGQUIT if immediate else signal.SIGINT)
            with self._server:  # Closes its pipe and waits for it.
                self._server = None
        self._locks.close()

    def restart(self, *, immediate: bool = False) -> None:
        self.stop(immediate=immediate)
        self.start()

    def close(self) -> None:
        """Stop for good, and remove what was temporary. The end of the process does the same."""
        self.stop(immediate=self._data_dir is None)
        self._keeper.dismiss()

    def _launch(self) -> None:
        if "\n" in str(self._home):
            raise ClusterError(f"PostgreSQL cannot use a folder with a line break in its name: {str(self._home)!r}")
        self._home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._home.mkdir(mode=0o700, exist_ok=True)
        lock = self._lock()
        if self._log.exists():
            self._log.replace(self._log.with_suffix(".log.old"))

        exists = self._data.exists()
        postgres = find_program("postgres", (self._data / "PG_VERSION").read_text().strip() if exists else None)
        draft = self._home / "data.new"
        if not exists:
            with suppress(FileNotFoundError):
                shutil.rmtree(draft)
            draft.mkdir(mode=0o700)
        self._sockets.mkdir(mode=0o700, exist_ok=True)
        as_server = server_account(postgres, [self._data if exists else draft, self._sockets])

        def spawn(*command: str | Path) -> subprocess.Popen[bytes]:
            with self._log.open("ab") as log:
                return self._keeper.spawn([*as_server, *command], log, lock)

        if not exists:
            self._create(spawn, postgres, draft)
        if (stale := _read_status(self._data)) and stale.sockets.parent.name.startswith(SCRATCH_PREFIX):
            # The lock proves that server dead. PostgreSQL would go by its pid, which may have been reused.
            (self._data / "postmaster.pid").unlink()

        settings = {"listen_addresses": "", "unix_socket_directories": self._sockets, "port": PORT}
        settings |= {"max_connections": 200, "fsync": self._durable, "full_page_writes": self._durable}
        server = self._server = spawn(postgres, "-D", self._data, *(f"--{k}={v}" for k, v in settings.items()))
        for _ in self._polling("start"):
            if _read_status(self._data) == _Status(self._sockets, ready=True):
                return
            if server.poll() is not None:
                raise self._failure("PostgreSQL did not start")

    def _lock(self) -> IO[bytes]:
        owner, server = (
            self._locks.enter_context((self._home / name).open("ab")) for name in ("owner.lock", "server.lock")
        )
        for _ in self._polling("come free"):
            if not _try_lock(owner):
                if url := running_url(self._home.parent):
                    raise ClusterError(
                        f"Another process runs the database in {self._home.parent}. To share it, set "
                        f"FABRICMGR_DATABASE_URL='{url}'; for a separate one, set FABRICMGR_DATA_DIR."
                    )
            elif _try_lock(server):
                break
        return server

    def _create(self, spawn: Callable[..., subprocess.Popen[bytes]], postgres: Path, draft: Path) -> None:
        initdb = [postgres.resolve().with_name("initdb"), "-U", NAME, "-A", "trust", "-E", "UTF8", "--no-locale"]
        if not self._durable:
            initdb.append("--no-sync")
        single_user = [postgres, "--single", "--exit_on_error=on", f"--fsync={self._durable}"]
        for command, statement in (
            ([*initdb, "-D", draft], ""),
            ([*single_user, "-D", draft, "postgres"], f"CREATE DATABASE {NAME}\n"),
        ):
            self._server = spawn(*command)
            self._server.communicate(statement.encode())
            if self._server.returncode:
                raise self._failure("PostgreSQL could not create a cluster")
        draft.rename(self._data)
        home = os.open(self._home, os.O_RDONLY)
        self._locks.callback(os.close, home)
        os.fsync(home)  # Were the rename lost in a power cut, the next start would discard the data as a draft.

    def _polling(self, goal: str) -> Iterator[None]:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            yield
            time.sleep(0.01)
        raise self._failure(f"PostgreSQL did not {goal} within {PATIENCE_S} s")

    def _failure(self, what: str) -> ClusterError:
        last_words = self._log.read_text(errors="replace").strip().splitlines()[-10:]
        return ClusterError("\n  ".join([f"{what} in {self._home}:", *last_words]))


def running_url(data_dir: Path) -> str | None:
    """The URL of the cluster that some process is running in this data folder, if any."""
    try:
        status = _read_status(data_dir.expanduser() / "postgres" / "data")
    except OSError as error:
        raise ClusterError(f"Cannot look for a database in {data_dir}: {error}") from error
    if not status or not status.ready:
        return None
    with socket.socket(socket.AF_UNIX) as probe:  # A server that was killed leaves its status behind.
        return None if probe.connect_ex(f"{status.sockets}/.s.PGSQL.{PORT}") else _url(status.sockets, NAME)


class _Keeper:
    """A shell that outlives the owner, however that ends, to stop PostgreSQL and remove the scratch folder.

    It waits for two pipes to close: one that only the owner holds, then one that PostgreSQL holds as well.
    PostgreSQL runs in the keeper's process group, where the terminal's Ctrl-C does not reach.
    """

    SCRIPT = 'trap "" INT TERM HUP; read _; kill -INT 0; read _ <&1; rm -rf "$0"'

    def __init__(self) -> None:
        # A socket's path is limited to about 100 bytes, and PostgreSQL reads the setting as a list.
        suitable = re.fullmatch(r"[\w/.-]{1,50}", tempfile.gettempdir(), re.ASCII)
        self.scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=None if suitable else "/tmp"))
        unused, self._in_use = os.pipe()
        command = ["/bin/sh", "-c", self.SCRIPT, str(self.scratch)]
        self._shell = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=unused, stderr=subprocess.DEVNULL, cwd="/", env={}, process_group=0
        )
        os.close(unused)
        self.dismiss = weakref.finalize(self, self._dismiss, self._shell, self._in_use)

    def spawn(self, command: list[str | Path], log: IO[bytes], lock: IO[bytes]) -> subprocess.Popen[bytes]:
        # The server has no use for the owner's secrets, and PGDATA or PGOPTIONS would mislead it.
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd="/",
            env={"LC_ALL": "C", **inherited},
            pass_fds=(self._in_use, lock.fileno()),
            process_group=self._shell.pid,
        )

    @staticmethod
    def _dismiss(shell: subprocess.Popen[bytes], in_use: int) -> None:
        os.close(in_use)
        shell.communicate()


class _Status(NamedTuple):
    sockets: Path
    ready: bool


def _read_status(data: Path) -> _Status | None:
    try:
        lines = os.fsdecode((data / "postmaster.pid").read_bytes()).split("\n")
    except FileNotFoundError:
        return None
    return _Status(Path(lines[4]), lines[7].strip() == "ready") if len(lines) > 7 else None


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _url(sockets: Path, database: str) -> str:
    return f"postgresql://{NAME}@/{quote(database, safe='')}?host={quote(str(sockets))}&port={PORT}"
