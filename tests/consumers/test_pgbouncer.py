"""Behind a real PgBouncer, the server works or refuses to start."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from fabricmgr.settings import SettingsError
from fabricmgr.store.database import Database
from tests.support import fabric
from tests.support.api import eventually, ok
from tests.support.black_hole import BlackHole

pytestmark = pytest.mark.consumers
UNPACKED = Path(sys.prefix, "pgbouncer")


@asynccontextmanager
async def pgbouncer(database_url, folder, **settings):
    """Its URL. It reaches PostgreSQL through a proxy, since the account that it runs as cannot open the socket."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    target = urlsplit(database_url)
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
    settings |= {"user": "nobody"} if os.geteuid() == 0 else {}
    async with BlackHole(database_url) as proxy:
        account = f"user={target.username}" + (f" password={unquote(target.password)}" if target.password else "")
        lines = ["[databases]", f"* = host=127.0.0.1 port={proxy.port} {account}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (folder / "pgbouncer.ini").write_text("\n".join(lines))
        program = shutil.which("pgbouncer") or UNPACKED / "usr/sbin/pgbouncer"
        libraries = ":".join(map(str, UNPACKED.glob("usr/lib/*-linux-*")))
        with subprocess.Popen([program, folder / "pgbouncer.ini"], env={"LD_LIBRARY_PATH": libraries}) as process:

            async def listening():
                assert process.poll() is None
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    return True

            try:
                await eventually(listening)
                yield f"postgresql://{target.username}@127.0.0.1:{port}{target.path}"
            finally:
                process.kill()


async def test_session_pooling_works(serve, sim, database_url, tmp_path):
    async with pgbouncer(database_url, tmp_path, pool_mode="session", default_pool_size=25) as url:
        api = await (await serve(url=url)).set_up(sim.site)
        for reply in await asyncio.gather(api.allocate("blue", "r00-n01", "r01-n01"), api.allocate("gold", "r00-n02")):
            ok(reply)
        await fabric.assert_true_to_database(api, sim)
        async with api.plane.database.statements() as db:
            assert await db.value("SHOW idle_in_transaction_session_timeout") == "12s"
            assert await db.value("SELECT 7 FROM pg_sleep(5)") == 7  # which is not taken for silence
        await api.stop()


async def test_a_small_pool_is_shared(database_url, tmp_path):
    async with pgbouncer(database_url, tmp_path, pool_mode="session", default_pool_size=2) as url:
        causes = []
        database = Database(f"{url}?connect_timeout=2", report=causes.append)

        async def ask():
            async with database.statements() as db:
                return await db.value("SELECT 1 FROM pg_sleep(0.1)")

        assert await asyncio.gather(*(ask() for _ in range(8))) == [1] * 8
        assert "full pooler" in causes[0]
        await database.close()


@pytest.mark.parametrize("mode", ["transaction", "statement"])
async def test_any_other_pooling_is_refused_each_time(serve, database_url, tmp_path, mode):
    ignored = "jit,idle_in_transaction_session_timeout"
    async with pgbouncer(database_url, tmp_path, pool_mode=mode, ignore_startup_parameters=ignored) as url:
        for _ in range(2):  # The first may have left something in the pooler's sessions.
            with pytest.raises(SettingsError, match="pool_mode = session"):
                await serve(url=f"{url}?connect_timeout=2")
