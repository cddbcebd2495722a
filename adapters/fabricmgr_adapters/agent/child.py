"""The process that sends the queries, and the agent's handle on it.

libibmad blocks, writes to standard error and can end its process, so it is kept apart. Requests and replies are lines
of JSON on the child's pipes, which is also how the M_Keys reach it without showing in a process list.
"""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from fabricmgr.domain.devices import Unreachable
from fabricmgr_adapters.agent.mad import LocalPort
from fabricmgr_adapters.agent.mkeys import Keys
from fabricmgr_adapters.agent.probe import Cable, Guard, Node, Probe, ProbeError, Sighting, Walk

T = TypeVar("T")
_PATIENCE_S = 120
_LONGEST_LINE = 1 << 28


class _Walk(Struct, tag=True):
    keys: Keys


class _Read(Struct, tag=True):
    cables: Sequence[Cable]


class _Guards(Struct, tag=True):
    nodes: Sequence[Node]


class _Reply(Struct, Generic[T]):
    value: T | None = None
    error: str = ""


class Child:
    """A `Probe` in a process of its own. Calls take turns and raise `Unreachable`; after that, walk again."""

    def __init__(self, adapter: str | None = None, port: int = 0) -> None:
        self._arguments = adapter or "", str(port)
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def walk(self, keys: Keys) -> Walk:
        return await self._call(_Walk(keys), _Reply[Walk])

    async def read(self, cables: Sequence[Cable]) -> list[Sighting]:
        return await self._call(_Read(cables), _Reply[list[Sighting]])

    async def guards(self, nodes: Sequence[Node]) -> list[Guard]:
        return await self._call(_Guards(nodes), _Reply[list[Guard]])

    async def close(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()  # It then leaves by itself, and gives its port back.
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _call(self, request: Struct, kind: type[_Reply[T]]) -> T:
        # A caller that gives up must not leave its reply in the pipe for the next one.
        reply = await asyncio.shield(self._exchange(request, kind))
        if reply.value is None:
            raise Unreachable(f"the agent cannot read the fabric: {reply.error}")
        return reply.value

    async def _exchange(self, request: Struct, kind: type[_Reply[T]]) -> _Reply[T]:
        async with self._turn:
            try:
                if self._process is None and isinstance(request, _Walk):  # Only a walk gives it the M_Keys.
                    self._process = await self._start()
                if not (self._process and self._process.stdin and self._process.stdout):
                    raise ConnectionError
                self._process.stdin.write(msgspec.json.encode(request) + b"\n")
                async with asyncio.timeout(_PATIENCE_S):
                    reply = msgspec.json.decode(await self._process.stdout.readline(), type=kind)
            except (OSError, RuntimeError, msgspec.DecodeError):
                reply = kind(error="the process that queries it ended or hung, and will be started again")
            if reply.value is None:
                await self.close()
            return reply

    async def _start(self) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__, *self._arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if not name.startswith("FABRICMGR_")},
            limit=_LONGEST_LINE,
        )


def _serve(adapter: str, port: str) -> None:
    replies, sys.stderr = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(2), "w")
    for descriptor in (1, 2):  # The library prints a warning for every query that gets no answer.
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    probe, requests = None, msgspec.json.Decoder(_Walk | _Read | _Guards)
    for line in sys.stdin.buffer:
        reply: _Reply[object]
        try:
            probe = probe or Probe(LocalPort(adapter, int(port)))
            match requests.decode(line):
                case _Walk(keys):
                    reply = _Reply(probe.walk(keys))
                case _Read(cables):
                    reply = _Reply(probe.read(cables))
                case _Guards(nodes):
                    reply = _Reply(probe.guards(nodes))
        except (OSError, ProbeError) as error:
            reply = _Reply(error=str(error))
        replies.write(msgspec.json.encode(reply) + b"\n")
        replies.flush()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        _serve(*sys.argv[1:])
