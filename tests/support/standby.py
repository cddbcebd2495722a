"""A real PostgreSQL primary with a streaming standby, which can be left behind and promoted."""

import asyncio
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import asyncpg

from fabricmgr.store.cluster import Cluster, find_program
from tests.support.api import eventually


class Replicated:
    """Use it in `with`. Its URL follows the primary, as a virtual address does, and its database starts out empty."""

    def __init__(self):
        self.primary, self.standby = Cluster(None, durable=False), None
        self._folder = tempfile.TemporaryDirectory(prefix="fabricmgr-standby-")
        self._address = Path(self._folder.name, "primary")

    def __enter__(self):
        self.primary.start()
        self._address.symlink_to(sockets(self.primary))
        return self

    def __exit__(self, *_):
        for cluster in filter(None, (self.standby, self.primary)):
            cluster.stop(immediate=True)
            cluster.close()
        self._folder.cleanup()

    def url(self):
        return self.primary.url().replace(quote(sockets(self.primary)), quote(str(self._address)))

    def restart(self, *, immediate=False):
        self.primary.restart(immediate=immediate)

    async def add_standby(self):
        """Copy the primary, and stream from it. Call it again after each failover."""
        home = Path(tempfile.mkdtemp(dir=self._folder.name))
        copy = [find_program("pg_basebackup"), "--checkpoint=fast", "--no-sync", "--write-recovery-conf"]
        copy += [f"--dbname={self.primary.url()}", f"--pgdata={home / 'postgres' / 'data'}"]
        await asyncio.to_thread(subprocess.run, copy, check=True)
        self.standby = Cluster(home, durable=False)
        await asyncio.to_thread(self.standby.start)
        await eventually(lambda: value(self.primary, "SELECT state = 'streaming' FROM pg_stat_replication"))

    async def catch_up(self):
        """Wait until the standby has all that was committed before the call."""
        written = await value(self.primary, "SELECT pg_current_wal_flush_lsn()")
        await eventually(lambda: value(self.standby, "SELECT pg_last_wal_replay_lsn() >= $1", written))

    async def fall_behind(self):
        """The standby has all that was committed so far, and gets nothing more."""
        await self.catch_up()
        await value(self.standby, "ALTER SYSTEM SET primary_conninfo = ''")
        await value(self.standby, "SELECT pg_reload_conf()")
        await eventually(lambda: value(self.standby, "SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)"))

    async def fail_over(self):
        """Stop the primary and promote the standby. Unless it fell behind, a clean stop sends it every commit."""
        await asyncio.to_thread(self.primary.stop)
        self.primary.close()
        assert await value(self.standby, "SELECT pg_promote()")
        self.primary, self.standby = self.standby, None
        self._address.unlink()
        self._address.symlink_to(sockets(self.primary))


def sockets(cluster):
    """The folder of a cluster's socket, which is its `host` in a URL."""
    return parse_qs(urlsplit(cluster.url()).query)["host"][0]


async def value(cluster, sql, *arguments):
    connection = await asyncpg.connect(cluster.url())
    try:
        return await connection.fetchval(sql, *arguments)
    finally:
        await connection.close()
