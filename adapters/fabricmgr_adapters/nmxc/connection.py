"""Calls to one controller, each on a channel that has said Hello.

A channel and its Hello live and die together as a session. Any doubt about a session retires it: new calls open
another, calls in flight (a write must never be cancelled) finish on the old one, and the last of them closes it.
Between calls nothing dials a dead controller, so the caller's back-off is the only one.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import grpc
from google.protobuf.message import DecodeError

from fabricmgr.domain.devices import DeviceError, Endpoint, Temporary, Unreachable
from fabricmgr_adapters.messages import basic_secret, with_certificate
from fabricmgr_adapters.nmxc.channel import open_channel
from fabricmgr_adapters.nmxc.errors import from_return_code, from_status
from fabricmgr_adapters.schema import nmx_c_pb2 as pb

GATEWAY_ID = f"fabricmgr-{uuid.uuid4().hex[:12]}"
_SERVICE = "/nmx_c.NMX_Controller/"


class Request(Protocol):
    def SerializeToString(self) -> bytes: ...


class Reply(Protocol):
    @property
    def server_header(self) -> pb.ServerHeader: ...

    def ParseFromString(self, serialized: bytes, /) -> int: ...


R = TypeVar("R", bound=Reply)


class NoStream(Unreachable):
    """The controller said Hello, but gives no usable event stream. It may well answer other calls."""


@dataclass(eq=False)
class Session:
    channel: grpc.aio.Channel
    hello: asyncio.Task[None] = field(init=False)
    users: int = 0
    started_at: float = 0  # the latest sign that the controller has only just started
    starting: bool | None = None  # None until its state has been read
    domain_uuid: str = ""
    # What the driver has learned, which holds only until the controller may have restarted.
    listed_partitions: bool = False
    properties: pb.DomainProperties | None = None

    def note_start(self) -> None:
        self.started_at, self.listed_partitions, self.properties = time.monotonic(), False, None

    @property
    def lost(self) -> bool:
        """Whether the connection has dropped, so that a new one is needed.

        gRPC would reconnect in silence, without Hello, and a write would then fail in a way that proves nothing.
        """
        return self.hello.done() and self.channel.get_state() is not grpc.ChannelConnectivity.READY


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._credentials = credentials = endpoint.credentials
        self._metadata = (("authorization", f"Basic {basic_secret(credentials)}"),) if credentials.username else None
        self._session: Session | None = None
        self._streams: set[grpc.aio.UnaryStreamCall[Any, Any]] = set()

    async def read(
        self, method: str, request: Request, reply: type[R], *, timeout_s: float | None = None
    ) -> tuple[R, Session]:
        return await self._call(method, request, reply, time.monotonic() + (timeout_s or self._endpoint.read_timeout_s))

    async def write(self, method: str, request: Request, reply: type[R], deadline: float, domain_uuid: str) -> None:
        """Send it by the deadline, Hello included, unless the controller now serves another domain."""
        await self._call(method, request, reply, deadline, write=True, domain_uuid=domain_uuid)

    async def subscribe(self, heartbeat_s: int, silence_s: float) -> AsyncGenerator[pb.ServerNotification, None]:
        """The controller's acceptance, then every notification. Ends only by raising: `NoStream` if it is mute."""
        request = pb.SubscribeRequest(gateway_id=GATEWAY_ID, heart_beat_rate=heartbeat_s)
        for last_try in (False, True):
            async with self._greeted(time.monotonic() + self._endpoint.read_timeout_s) as session:
                method: grpc.aio.UnaryStreamMultiCallable[bytes, pb.ServerNotification] = session.channel.unary_stream(
                    _SERVICE + "Subscribe", response_deserializer=pb.ServerNotification.FromString
                )
                stream = method(request.SerializeToString(), metadata=self._metadata)
                self._streams.add(stream)
                accepted = False
                try:
                    item = await _next(stream, self._endpoint.read_timeout_s)
                    code = item.subscription_response.server_header.return_code
                    if code == pb.NMX_ST_CONNECTION_NOT_VALID and not last_try:
                        self._retire(session)
                        continue
                    if code != pb.NMX_ST_SUCCESS:
                        raise NoStream(f"Subscribe was refused: {from_return_code(code, write=False)}")
                    accepted = True
                    while item.domain_state_info.server_header.return_code != pb.NMX_ST_CONNECTION_NOT_VALID:
                        if item.HasField("init_done"):  # behind a proxy, the stream can outlive a restart
                            session.note_start()
                        yield item
                        item = await _next(stream, silence_s)
                    raise from_return_code(pb.NMX_ST_CONNECTION_NOT_VALID, write=False)
                except NoStream:
                    raise
                except DeviceError as error:
                    if not accepted and session is self._session:
                        raise NoStream(f"Subscribe was not accepted: {error}") from None
                    self._retire(session)
                    raise
                except grpc.aio.AioRpcError as error:
                    lost = error.code() is grpc.StatusCode.UNAVAILABLE
                    if accepted or lost:
                        self._retire(session)
                    if accepted:
                        raise from_status(error, self._credentials, write=False) from None
                    if last_try or not lost:
                        raise NoStream(f"Subscribe was refused with gRPC status {error.code().name}") from None
                finally:
                    self._streams.discard(stream)
                    stream.cancel()

    async def close(self) -> None:
        for stream in self._streams:
            stream.cancel()
        if session := self._session:
            self._retire(session)
            await self._close_if_unused(session)

    async def _call(
        self, method: str, request: Request, reply: type[R], deadline: float, write: bool = False, domain_uuid: str = ""
    ) -> tuple[R, Session]:
        repeat = True
        while True:
            async with self._greeted(deadline) as session:
                if domain_uuid and session.domain_uuid and session.domain_uuid != domain_uuid:
                    self._retire(session)
                    raise Temporary("the controller serves another NVLink domain than when it was last read")
                try:
                    answer = await self._send(session, method, request, reply, deadline)
                except grpc.aio.AioRpcError as error:
                    self._retire(session)
                    # UNAVAILABLE may be for want of Hello, or an answer lost after the write took effect.
                    if write or not repeat or error.code() is not grpc.StatusCode.UNAVAILABLE:
                        raise from_status(error, self._credentials, write=write) from None
                else:
                    code = answer.server_header.return_code
                    if code == pb.NMX_ST_SUCCESS:
                        return answer, session
                    if code == pb.NMX_ST_CONNECTION_NOT_VALID:
                        self._retire(session)
                    if code != pb.NMX_ST_CONNECTION_NOT_VALID or not repeat:
                        raise from_return_code(code, write=write)
            repeat = False

    async def _send(self, session: Session, method: str, request: Request, reply: type[R], deadline: float) -> R:
        timeout_s = deadline - time.monotonic()
        if timeout_s <= 0:
            raise Unreachable("the controller did not answer in time")
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = session.channel.unary_unary(_SERVICE + method)
        body = await call(request.SerializeToString(), timeout=timeout_s, metadata=self._metadata)
        answer = reply()
        try:
            answer.ParseFromString(body)
        except DecodeError:
            return reply()  # It has no return code, which is a failure of unknown outcome.
        return answer

    @asynccontextmanager
    async def _greeted(self, deadline: float) -> AsyncIterator[Session]:
        previous = self._session
        if previous is None or previous.lost:
            session = self._session = Session(open_channel(self._endpoint))
            session.hello = asyncio.create_task(self._hello(session))
            session.hello.add_done_callback(lambda task: task.cancelled() or task.exception())
        else:
            session = previous
        session.users += 1
        try:
            if previous and previous is not session:
                await self._close_if_unused(previous)
            if not session.hello.done():
                # Unlike a plain await, this leaves the shared Hello running when one caller gives up.
                await asyncio.wait([session.hello], timeout=deadline - time.monotonic())
            if not session.hello.done():
                self._retire(session)
                raise Unreachable("the controller did not answer Hello in time")
            session.hello.result()
            yield session
        finally:
            session.users -= 1
            await self._close_if_unused(session)

    async def _hello(self, session: Session) -> None:
        request = pb.ClientHello(
            gateway_id=GATEWAY_ID, major_version=pb.PROTO_MSG_MAJOR_VERSION, minor_version=pb.PROTO_MSG_MINOR_VERSION
        )
        deadline = time.monotonic() + self._endpoint.read_timeout_s
        failure: DeviceError
        try:
            header = (await self._send(session, "Hello", request, pb.ServerHello, deadline)).server_header
        except grpc.aio.AioRpcError as error:
            failure = from_status(error, self._credentials, write=False)
        else:
            if header.return_code == pb.NMX_ST_SUCCESS:
                session.started_at, session.domain_uuid = time.monotonic(), header.domain_uuid
                return
            failure = from_return_code(header.return_code, write=False)
        failure = await with_certificate(failure, self._endpoint, "NVLINK")
        self._retire(session)
        if not session.users:
            await session.channel.close()
        raise Unreachable(str(failure), cause=failure.cause)

    def _retire(self, session: Session) -> None:
        if self._session is session:
            self._session = None

    async def _close_if_unused(self, session: Session) -> None:
        if session is not self._session and not session.users:
            session.hello.cancel()
            await session.channel.close()


async def _next(stream: grpc.aio.UnaryStreamCall[Any, pb.ServerNotification], wait_s: float) -> pb.ServerNotification:
    try:
        async with asyncio.timeout(wait_s):
            item = await stream.read()
    except TimeoutError:
        raise NoStream(f"the controller's event stream has been silent for {wait_s:g} s") from None
    except asyncio.CancelledError:
        # gRPC reports a cancelled call as if its reader had been cancelled.
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise Unreachable("the connection to the controller was closed") from None
    if not isinstance(item, pb.ServerNotification):
        raise Unreachable("the controller ended its event stream")
    return item
