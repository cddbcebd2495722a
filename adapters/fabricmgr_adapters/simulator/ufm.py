"""A subnet's REST service: the web server in front, and UFM's routes behind it."""

import asyncio
import base64
import hmac
from collections.abc import Awaitable, Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

from litestar import Litestar, Request, Response, Router, route
from litestar.handlers import HTTPRouteHandler
from pydantic_core import to_json

from fabricmgr_adapters.simulator import ufm_inventory, ufm_pkeys
from fabricmgr_adapters.simulator.device import Refusal
from fabricmgr_adapters.simulator.journal import Call
from fabricmgr_adapters.simulator.subnet import Change, Member, Subnet

HttpRequest = Request[Any, Any, Any]
Query = Mapping[str, str]
View = Callable[[Subnet, Query], object]
Action = Callable[[HttpRequest], Awaitable[bytes]]

MAX_REQUEST_LINE = 8190
CACHED_LISTS = 16


class Ufm:
    def __init__(self, subnet: Subnet, token: str, login: str) -> None:
        self._subnet = subnet
        self._credentials = {"ufmRest": base64.b64encode(login.encode()), "ufmRestV3": token.encode()}

    def app(self) -> Litestar:
        routes: list[tuple[str, str, Action]] = [
            ("GET", "/app/ufm_version", self._read(_version)),
            ("GET", "/app/versioning", self._read(_versioning)),
            ("GET", "/app/smconf", self._read(_smconf)),
            ("GET", "/app/events", self._read(_events)),
            ("GET", "/resources/ports", self._list(ufm_inventory.ports)),
            ("GET", "/resources/ports/{name:str}", self._list(ufm_inventory.ports)),
            ("GET", "/resources/links", self._list(ufm_inventory.links)),
            ("GET", "/resources/systems", self._list(ufm_inventory.systems)),
            ("GET", "/resources/pkeys", self._list_pkeys),
            ("GET", "/resources/pkeys/last_updated", self._read(ufm_pkeys.last_updated)),
            ("GET", "/resources/pkeys/{pkey:str}", self._read(ufm_pkeys.one)),
            ("POST", "/resources/pkeys", self._write("add")),
            ("PUT", "/resources/pkeys", self._write("replace")),
            ("POST", "/resources/pkeys/add", self._write("create")),
            ("PUT", "/resources/pkeys/qos_conf", self._write("qos")),
            ("PUT", "/resources/pkeys/{pkey:str}/sharp-reservation", self._set_sharp),
            ("GET", "/app/sharp/allocate_resources", self._read(ufm_pkeys.sharp_reservations)),
            ("POST", "/actions/remove_guids_from_pkey", self._write("remove")),
            ("DELETE", "/resources/pkeys/{pkey:str}", self._delete),
            ("DELETE", "/resources/pkeys/{pkey:str}/guids/{guids:str}", self._delete),
        ]
        handlers = [self._route(*entry) for entry in routes]
        routers = [Router(f"/{prefix}", route_handlers=handlers) for prefix in self._credentials]

        @route("/ufmRestV2/{rest:path}", http_method=["GET", "POST", "PUT", "DELETE"])
        async def login_page() -> Response[bytes]:
            return _page(200, "UFM login")

        return Litestar([*routers, login_page], openapi_config=None, logging_config=None)

    def _route(self, method: Any, path: str, action: Action) -> HTTPRouteHandler:
        label = f"{method} {path.replace(':str', '')}"

        async def answer(request: HttpRequest) -> Response[bytes]:
            await self._subnet.admit(label, request.scope["client"])
            if page := self._turn_away(request):
                return page
            try:
                return Response(await action(request), status_code=200, media_type="application/json")
            except Refusal as refusal:
                status = int(refusal.code)
                if status in (502, 504):  # These come from the web server, not from UFM.
                    return _page(status, HTTPStatus(status).phrase)
                return Response(to_json({"error": str(refusal)}), status_code=status, media_type="application/json")

        @route(path, http_method=method, status_code=200)
        async def handler(request: HttpRequest) -> Response[bytes]:
            await request.body()
            work, hangup = asyncio.create_task(answer(request)), asyncio.ensure_future(request.receive())
            await asyncio.wait((work, hangup), return_when=asyncio.FIRST_COMPLETED)
            hangup.cancel()
            work.cancel()
            return work.result() if work.done() and not work.cancelled() else _page(503, "Service Unavailable")

        return handler

    def _turn_away(self, request: HttpRequest) -> Response[bytes] | None:
        path = request.scope["raw_path"]
        expected = b"Basic " + self._credentials[request.scope["path"].split("/")[1]]
        if len(request.method) + len(path) + len(request.scope["query_string"]) + len("  HTTP/1.1") > MAX_REQUEST_LINE:
            status = HTTPStatus.REQUEST_URI_TOO_LONG
        elif self._subnet.behaviour.virtual_host not in ("", request.headers.get("host", "").partition(":")[0]):
            status = HTTPStatus.MISDIRECTED_REQUEST
        elif self._subnet.behaviour.html_503:
            status = HTTPStatus.SERVICE_UNAVAILABLE
        elif not hmac.compare_digest(request.headers.get("authorization", "").encode(), expected):
            status = HTTPStatus.UNAUTHORIZED
        else:
            return None
        return _page(status, status.phrase)

    def _read(self, view: View) -> Action:
        async def action(request: HttpRequest) -> bytes:
            await self._subnet.read()
            return to_json(view(self._subnet, _query(request)))

        return action

    def _list(self, view: Callable[[Subnet, Query], Sequence[object]]) -> Action:
        async def action(request: HttpRequest) -> bytes:
            await self._subnet.read()
            query = _query(request)
            return _cached(self._subnet.inventory_replies, request, lambda: _paged(view(self._subnet, query), query))

        return action

    async def _list_pkeys(self, request: HttpRequest) -> bytes:
        subnet = self._subnet
        await subnet.read()
        replies = subnet.pkey_replies if subnet.visible() is subnet.table.rows else {}
        return _cached(replies, request, lambda: ufm_pkeys.listing(subnet, _query(request)))

    def _write(self, call: Call) -> Action:
        async def action(request: HttpRequest) -> bytes:
            if request.content_type[0] != "application/json":
                raise Refusal(400, "Content-Type must be application/json")
            return await self._apply(ufm_pkeys.parse_change(call, await request.body(), self._subnet.behaviour))

        return action

    async def _set_sharp(self, request: HttpRequest) -> bytes:
        pkey, body = request.path_params["pkey"], await request.body()
        return await self._apply(ufm_pkeys.parse_sharp(pkey, body, self._subnet.behaviour))

    async def _delete(self, request: HttpRequest) -> bytes:
        pkey, guids = ufm_pkeys.parse_pkey(request.path_params["pkey"]), request.path_params.get("guids")
        if guids is None:
            return await self._apply(Change("delete", pkey))
        members = [Member(ufm_pkeys.parse_guid(guid)) for guid in guids.split(",")]
        return await self._apply(Change("remove", pkey, members))

    async def _apply(self, change: Change) -> bytes:
        await self._subnet.write(*self._subnet.prepare(change))
        return b"{}"


def _page(status: int, title: str) -> Response[bytes]:
    html = f"<!DOCTYPE html><html><head><title>{title}</title></head><body><h1>{title}</h1></body></html>"
    return Response(html.encode(), status_code=status, media_type="text/html")


def _query(request: HttpRequest) -> Query:
    return {**request.query_params, **request.path_params}


def _cached(replies: dict[str, bytes], request: HttpRequest, render: Callable[[], object]) -> bytes:
    key = f"{request.url.path}?{request.url.query}"
    if key not in replies:
        if len(replies) >= CACHED_LISTS:
            del replies[next(iter(replies))]
        replies[key] = to_json(render())
    return replies[key]


def _paged(rows: Sequence[object], query: Query) -> object:
    if "page_number" not in query and "rpp" not in query:
        return rows
    numbers = [query.get("page_number", ""), query.get("rpp", "")]
    if not all(number.isdecimal() and int(number) for number in numbers):
        raise Refusal(400, "page_number and rpp must both be positive")
    page, size = map(int, numbers)
    return {"total_resources": len(rows), "filtered_resources": len(rows), "data": rows[(page - 1) * size :][:size]}


def _version(subnet: Subnet, _: Query) -> object:
    version = {"ufm_release_version": subnet.behaviour.ufm_version}
    return version | {"opensm": "5.23.0", "sharp": "3.11.0"} if subnet.behaviour.ufm_at_least(6, 18) else version


def _versioning(subnet: Subnet, _: Query) -> object:
    versions = dict.fromkeys(("ports_version", "links_version", "switches_version"), subnet.inventory_version)
    return versions | {"smconfs_version": 1 if subnet.behaviour.sm_keys == "set" else 2}


def _events(subnet: Subnet, query: Query) -> object:
    filters = query.keys() & {"object_name", "type", "category", "severity"}
    return [event for event in subnet.events if all(event[key] == query[key] for key in filters)]


def _smconf(subnet: Subnet, query: Query) -> object:
    settings = {
        "m_key": "0x0",
        "m_key_per_port": False,
        "sm_key": "0x1",
        "sa_key": "0x1",
        "no_partition_enforcement": False,
    }
    if subnet.behaviour.sm_keys == "set":
        settings |= {"m_key": "0x51a7ed01", "m_key_per_port": True, "sm_key": "0x51a7ed02", "sa_key": "0x51a7ed03"}
    return {key: value for key, value in settings.items() if query.get("param_name", key) == key}
