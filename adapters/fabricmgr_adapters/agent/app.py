"""The agent's routes. Every one needs the token."""

import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec
import structlog
from litestar import Litestar, Request, Response, get, post
from litestar.datastructures import Headers
from litestar.exceptions import HTTPException, ValidationException
from litestar.params import FromQuery, JSONBody
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from fabricmgr.domain.devices import DefaultPKey, DeviceError, Link, Partition, Refused, SubnetSurvey
from fabricmgr.domain.witness import PortTable, TableReading
from fabricmgr_adapters.agent.fabric import Fabric
from fabricmgr_adapters.agent.managers import Managers
from fabricmgr_adapters.agent.wire import ERRORS, Edit, Follow, Mend, Ports, Problem, Status, Versions
from fabricmgr_adapters.opensm.keeper import Keeper

log = structlog.get_logger()

_LARGEST_BODY = 8 << 20


@dataclass(frozen=True, slots=True)
class Parts:
    fabric: Fabric
    managers: Managers
    keeper: Keeper | None = None  # None for an agent that only reads.

    @property
    def keeping(self) -> Keeper:
        if self.keeper is None:
            raise Refused("this agent only reads; start it with --partitions and --pid-file, or use it as a `witness`")
        return self.keeper


def create_app(parts: Parts, token: str) -> ASGIApp:
    app = Litestar(
        [*_reading_routes(parts), *_opensm_routes(parts)],
        exception_handlers={Exception: _problem},
        request_max_body_size=_LARGEST_BODY,
        openapi_config=None,
        logging_config=None,
    )
    expected = f"Bearer {token}".encode()

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers.from_scope(scope).get("authorization", "").encode()
        if hmac.compare_digest(given, expected):
            return await app(scope, receive, send)
        body = msgspec.json.encode(Problem("refused", "the agent's token is needed"))
        refusal = ASGIResponse(body=body, status_code=401, headers={"WWW-Authenticate": "Bearer"})
        return await refusal(scope, receive, send)

    return guarded


def _reading_routes(parts: Parts) -> list[Callable[..., Any]]:
    fabric, keeper, release = parts.fabric, parts.keeper, version("fabricmgr")

    @get(["/healthz", "/v1/status"])
    async def status() -> Status:
        return Status((await fabric.walk()).local, keeper.status() if keeper else None)

    @post("/v1/tables", status_code=200)
    async def tables(data: JSONBody[Ports]) -> TableReading:
        started, whole = datetime.now(UTC), data.ports is None
        managers, faults = await parts.managers.judge(keeper.status() if keeper else None) if whole else ([], [])
        read = await fabric.tables(data.ports)
        own, copies = (keeper.without_spare(each) if keeper else each for each in (read.own, read.at_switch))
        differing = {port: copy for port, copy in copies.items() if not _same_keys(copy, own.get(port))}
        faults += keeper.faults(read) if keeper and whole else []
        return TableReading(started, own, read.unreadable, differing, managers, faults)

    @get("/v1/survey")
    async def survey() -> SubnetSurvey:
        return SubnetSurvey(f"OpenSM through fabricmgr-agent {release}", await fabric.ports())

    @get("/v1/links")
    async def links() -> list[Link]:
        return await fabric.links()

    @get("/v1/hardening")
    async def hardening() -> dict[str, bool | None]:
        """Named as OpenSM's settings are, but judged from what the ports show."""
        guards, read = await fabric.guards(), await fabric.tables()
        return {
            "m_key": all(guard.keyed for guard in guards),
            "m_key_protection_level": all(guard.protection_level >= 2 for guard in guards),
            "no_partition_enforcement": read.own.keys() <= read.at_switch.keys(),
            "sm_key": None,
            "sa_key": None,
        }

    return [status, tables, survey, links, hardening]


def _opensm_routes(parts: Parts) -> list[Callable[..., Any]]:
    run = secrets.token_hex(4)  # The counts start again with the agent.

    @get("/v1/versions")
    async def versions() -> Versions:
        file = parts.keeping.status()
        await parts.fabric.walk()
        return Versions(f"{run}-{parts.fabric.hardware_changes}", parts.fabric.table_changes, file)

    @get("/v1/partitions")
    async def partitions(number: FromQuery[int | None] = None) -> list[Partition]:
        return await parts.keeping.partitions(number)

    @get("/v1/default-pkey")
    async def default_pkey() -> DefaultPKey:
        return parts.keeping.default_pkey()

    @post("/v1/edits", status_code=200)
    async def edit(data: JSONBody[Edit]) -> None:
        await parts.keeping.edit(data)

    @post("/v1/mend", status_code=200)
    async def mend(data: JSONBody[Mend]) -> None:
        await parts.keeping.mend(data.within_s)

    @post("/v1/follow", status_code=200)
    async def follow(data: JSONBody[Follow]) -> None:
        await parts.keeping.follow(data.entries, data.spare_ports, data.within_s)

    return [versions, partitions, default_pkey, edit, mend, follow]


def _same_keys(copy: PortTable, own: PortTable | None) -> bool:
    """A switch filters by key, so the order of its copy does not matter."""
    return own is not None and (copy.full, copy.limited) == (own.full, own.limited)


def _problem(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    if isinstance(error, DeviceError):
        code, status = next((code, status) for code, (kind, status) in ERRORS.items() if isinstance(error, kind))
        return Response(Problem(code, str(error)), status_code=status)
    if isinstance(error, HTTPException) and error.status_code < 500:
        fields = error.extra if isinstance(error, ValidationException) and isinstance(error.extra, list) else []
        detail = "; ".join(f"{field.get('key')}: {field.get('message')}" for field in fields) or error.detail
        return Response(Problem("refused", f"the agent refused the request: {detail}"), status_code=error.status_code)
    log.error("request failed", path=request.url.path, exc_info=error)
    return Response(Problem("outcome_unknown", "the agent failed; see its log"), status_code=500)
