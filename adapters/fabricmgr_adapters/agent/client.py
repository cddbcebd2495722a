"""Requests to one agent, and what each failure says about whether a write took effect."""

import asyncio
import ssl
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

import httpx
import msgspec

from fabricmgr.domain.devices import Cause, DeviceError, Endpoint, OutcomeUnknown, Refused, Unreachable
from fabricmgr.domain.witness import TableReading
from fabricmgr_adapters.agent.wire import ERRORS, Ports, Problem
from fabricmgr_adapters.messages import with_certificate

T = TypeVar("T")

_LIMITS = httpx.Limits(max_connections=64, max_keepalive_connections=16, keepalive_expiry=30)
_NEVER_SENT = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout
_LONGEST_DETAIL = 400
_OUT_OF_DATE = 9, 10  # OpenSSL's codes for a certificate that is not valid yet, and for one that has expired


class Agent:
    def __init__(self, endpoint: Endpoint) -> None:
        self.address = endpoint.address.removeprefix("opensm+")
        self._endpoint = endpoint
        self._credentials = endpoint.credentials
        self._token = (endpoint.credentials.agent_token or "").strip()
        self._client: httpx.AsyncClient | None = None

    async def read(self, path: str, kind: type[T], question: object = None) -> T:
        content = await self._send(path, question, self._endpoint.read_timeout_s, Unreachable)
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.DecodeError:
            raise Unreachable("what answers at the agent's address is no fabricmgr-agent of this release") from None

    async def write(self, path: str, body: object) -> None:
        if await self._send(path, body, self._endpoint.write_timeout_s, OutcomeUnknown) != b"null":
            raise OutcomeUnknown("what answers at the agent's address is no fabricmgr-agent of this release")

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def _send(self, path: str, body: object, timeout_s: float, lost: type[DeviceError]) -> bytes:
        """`lost` is the error for a request that was sent and got no clear answer."""
        client = self._client = self._client or self._connect()
        try:
            async with asyncio.timeout(timeout_s):
                response = await client.request(
                    "GET" if body is None else "POST",
                    path,
                    content=None if body is None else msgspec.json.encode(body),
                    timeout=httpx.Timeout(None, connect=0.9 * timeout_s, pool=0.9 * timeout_s),
                    extensions={"sni_hostname": self._endpoint.server_name},
                )
        except _NEVER_SENT as error:
            raise await with_certificate(self._unreachable(error), self._endpoint, "AGENT") from None
        except TimeoutError:
            raise lost("the agent did not answer in time") from None
        except (httpx.HTTPError, OSError):
            raise lost("the agent hung up; check that it runs, and whether its address needs https") from None
        if response.status_code == 200:
            return response.content
        raise self._failure(response, lost)

    def _failure(self, response: httpx.Response, lost: type[DeviceError]) -> DeviceError:
        if response.status_code == 401:
            setting = self._credentials.setting("AGENT_TOKEN")
            return Refused(f"the agent rejected our token; check {setting}", cause=Cause.CREDENTIALS)
        try:
            problem = msgspec.json.decode(response.content, type=Problem)
            kind = ERRORS[problem.code][0]
        except (msgspec.DecodeError, KeyError):
            return lost(f"there is no fabricmgr-agent at this address (HTTP {response.status_code})")
        detail = "".join(filter(str.isprintable, problem.detail.replace(self._token, "***")[:_LONGEST_DETAIL]))
        return (lost if kind is OutcomeUnknown else kind)(detail)

    def _unreachable(self, error: BaseException) -> DeviceError:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            advice = f"check its name, its dates and {self._credentials.setting('AGENT_CA_FILE')}"
            kind = Cause.CERTIFICATE_DATES if cause.verify_code in _OUT_OF_DATE else Cause.TLS
            return Unreachable(f"the agent's certificate is refused ({cause.verify_message}); {advice}", cause=kind)
        if cause:
            return Unreachable("the agent does not speak TLS; check the scheme of its address", cause=Cause.TLS)
        return Unreachable(f"cannot connect to the agent at {self.address}; check that it runs")

    def _connect(self) -> httpx.AsyncClient:
        credentials = self._credentials
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise Refused(f"set {credentials.setting('AGENT_TOKEN')} to the agent's token", cause=Cause.CREDENTIALS)
        try:
            secure = self.address.startswith("https:")
            tls = ssl.create_default_context(cafile=credentials.agent_ca_file) if secure else None
            return httpx.AsyncClient(
                base_url=self.address,
                headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
                verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
                limits=_LIMITS,
                trust_env=False,
            )
        except OSError as error:
            setting = credentials.setting("AGENT_CA_FILE")
            raise Unreachable(f"cannot load {setting}: {error.strerror}", cause=Cause.TLS) from None
        except httpx.InvalidURL:
            raise Unreachable("the agent's address has a malformed host or port") from None


class AgentWitness:
    """An agent as a `Witness`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._agent = Agent(endpoint)

    async def tables(self, ports: Collection[str] | None = None) -> TableReading:
        asked_at = datetime.now(UTC)  # The agent's clock may be wrong.
        reading = await self._agent.read("/v1/tables", TableReading, Ports(None if ports is None else list(ports)))
        return replace(reading, read_at=asked_at)

    async def close(self) -> None:
        await self._agent.close()
