"""A proxy on loopback in front of a test's PostgreSQL, whose connections can go dead without closing."""

import asyncio
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

from fabricmgr.store.cluster import PORT


class BlackHole:
    """`async with BlackHole(url) as proxy` passes everything on, until `swallow`."""

    def __init__(self, database_url):
        self._target = urlsplit(database_url)
        self._swallowing, self._living, self._writers, self._tasks = False, set(), [], set()
        self.swallowed = 0  # bytes

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        await asyncio.gather(*self._tasks)

    def url(self, *before, query=""):
        """With other proxies, a URL that names their addresses first."""
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in (*before, self))
        return f"postgresql://{self._target.netloc.rpartition('@')[0]}@{hosts}{self._target.path}?{query}"

    def swallow(self):
        """No connection, old or new, carries anything more. Neither end is told, even when the other closes."""
        self._swallowing = True
        self._living.clear()

    def heal(self):
        """New connections work. Those that were swallowed stay dead, as after a failover."""
        self._swallowing = False

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self._writers.append(writer)
        if self._swallowing:
            return await self._carry(writer, reader, None)
        self._living.add(writer)
        try:
            from_database, to_database = await self._open()
        except OSError:
            return writer.close()
        self._writers.append(to_database)
        if not self._server.is_serving():
            to_database.close()
        await asyncio.gather(self._carry(writer, reader, to_database), self._carry(writer, from_database, writer))
        return None

    async def _open(self):
        if folder := parse_qs(self._target.query).get("host"):
            return await asyncio.open_unix_connection(f"{folder[0]}/.s.PGSQL.{PORT}")
        return await asyncio.open_connection(self._target.hostname, self._target.port)

    async def _carry(self, client, source, sink):
        with suppress(OSError):
            while data := await source.read(65_536):
                if client in self._living:
                    if sink.is_closing():  # uvloop raises on a write to it.
                        return
                    sink.write(data)
                else:
                    self.swallowed += len(data)
        if client in self._living:
            sink.close()
