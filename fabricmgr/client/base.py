"""The connection that every subject of the client is built on."""

import gzip
import random
import re
import ssl
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, SecretStr, ValidationError
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    stop_before_delay,
    wait_random_exponential,
)

from fabricmgr.client.errors import ApiError, ClientError, InvalidInput, Unreachable, is_crowded_out
from fabricmgr.client.replies import read_reply
from fabricmgr.models.base import Page, explain
from fabricmgr.models.problems import Problem
from fabricmgr.settings import Environment, SettingsError, reveal

M = TypeVar("M", bound=BaseModel)
Params = Mapping[str, Any]
Headers = Mapping[str, str | None]
_STREAM_SILENCE_S = 30  # a live server says something every few seconds
_MAX_BODY_BYTES = 1024 * 1024


class ClientSettings(Environment):
    url: str = "http://127.0.0.1:8470"
    token: SecretStr | None = None
    ca_file: Path | None = None


class Connection:
    """Arguments that are left out come from FABRICMGR_URL, FABRICMGR_TOKEN (or …_FILE) and FABRICMGR_CA_FILE."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: Path | str | None = None,
        timeout_s: float = 300,
        attempts: int = 3,
        patience_s: float = 60,
    ) -> None:
        settings = _settings(needed=url is None or token is None or (ca_file is None and url.startswith("https")))
        address = _address(url or settings.url)
        self.url = str(address).rstrip("/").removesuffix("/api/v1")
        self._attempts, self._patience_s = attempts, patience_s
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers=_authorization(reveal(settings.token) if token is None else token),
            verify=_trust(address, ca_file or settings.ca_file),
            timeout=httpx.Timeout(timeout_s, connect=10),
            # A proxy that is set for the internet cannot reach this machine's loopback, and would see the token.
            trust_env=address.host not in ("localhost", "127.0.0.1", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        body: BaseModel | Params | bytes | None = None,
        params: Params | None = None,
        headers: Headers | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        """Call any route under /api/v1. Parameters and headers that are None are left out.

        Reads, and changes that carry an idempotency key, are repeated if no answer comes. Any request that is past
        the caller's share of the server is repeated when the server says, for up to `patience_s`.
        """
        sent = {name: value for name, value in (headers or {}).items() if value is not None}
        if re.fullmatch(r"[\w.-]+", etag := sent.get("If-Match", "")):
            sent["If-Match"] = f'"{etag}"'  # a shell has taken its quotes
        payload = body.model_dump(mode="json", exclude_unset=True) if isinstance(body, BaseModel) else body
        try:
            request = self._http.build_request(
                method,
                path,
                params={name: _param(value) for name, value in (params or {}).items() if value is not None},
                headers=sent,
                content=payload if isinstance(payload, bytes) else None,
                json=None if isinstance(payload, bytes) else payload,
                timeout=_STREAM_SILENCE_S if stream else self._http.timeout,
            )
        except (UnicodeError, httpx.InvalidURL) as error:
            raise InvalidInput(f"The request cannot be sent: {error}") from None
        if len(request.content) > _MAX_BODY_BYTES and isinstance(payload, Mapping) and "gpus" in payload:
            request = _compressed(request)
        repeatable = method == "GET" or "Idempotency-Key" in sent
        retrying = Retrying(
            retry=retry_if_exception(lambda error: repeatable and isinstance(error, Unreachable)),
            stop=stop_after_attempt(self._attempts),
            wait=wait_random_exponential(multiplier=0.2, max=5),
            reraise=True,
        )
        in_turn = Retrying(
            retry=retry_if_exception(is_crowded_out),
            stop=stop_before_delay(self._patience_s),
            wait=_as_told,
            reraise=True,
        )
        return in_turn(lambda: retrying(self._send, request, stream))

    def _send(self, request: httpx.Request, stream: bool) -> httpx.Response:
        try:
            response = self._http.send(request, stream=stream)
            if response.is_success or response.status_code == 304:
                return response
            response.read()
        except httpx.LocalProtocolError as error:
            raise InvalidInput(f"The request cannot be sent: {error}") from None
        except httpx.RequestError as error:
            advice = (
                "Give its CA in FABRICMGR_CA_FILE."
                if "CERTIFICATE_VERIFY_FAILED" in str(error)
                else "Check FABRICMGR_URL, and that `fabricmgr serve` is running."
            )
            raise Unreachable(f"No answer from {self.url}: {str(error).rstrip('.')}. {advice}") from error
        try:
            problem = read_reply(Problem, response.content)
        except ValidationError:
            raise Unreachable(
                f"{self.url} answered {response.status_code} {response.reason_phrase}, and not as fabricmgr does. "
                "Check FABRICMGR_URL, and any proxy in between."
            ) from None
        retry_after = response.headers.get("retry-after", "")
        raise ApiError(problem, int(retry_after) if retry_after.isdecimal() else None)

    def _read(self, model: type[M], response: httpx.Response) -> M:
        try:
            return read_reply(model, response.content)
        except ValidationError as error:
            raise ClientError(f"The reply from {self.url} is not fabricmgr's: {explain(error.errors())}") from None

    def _call(
        self,
        model: type[M],
        method: str,
        path: str,
        *,
        body: BaseModel | Params | bytes | None = None,
        params: Params | None = None,
        headers: Headers | None = None,
    ) -> M:
        return self._read(model, self.request(method, path, body=body, params=params, headers=headers))

    def _get(self, model: type[M], path: str, /, **params: Any) -> M:
        return self._call(model, "GET", path, params=params)

    def _list(self, model: type[M], path: str, /, **params: Any) -> Iterator[M]:
        """Every item, fetching each page when it is reached."""
        cursor = None
        while True:
            page = self._get(Page[model], path, **params, cursor=cursor)  # type: ignore[valid-type]
            yield from page.items
            if (cursor := page.next) is None:
                return


def _as_told(state: RetryCallState) -> float:
    """Jittered, so that those who were refused together do not come back together."""
    error = state.outcome and state.outcome.exception()
    return random.uniform(1, 1.5) * ((isinstance(error, ApiError) and error.retry_after_s) or 1)


def _compressed(request: httpx.Request) -> httpx.Request:
    """A long hostlist is a few megabytes once it is spelt out, and a few hundred kilobytes like this."""
    content = gzip.compress(request.content, compresslevel=6)
    request.headers.update({"Content-Encoding": "gzip", "Content-Length": str(len(content))})
    return httpx.Request(
        request.method, request.url, headers=request.headers, content=content, extensions=request.extensions
    )


def route(*segments: object) -> str:
    """A path in which each name stays one segment: `route("tenants", name, "gpus")`."""
    names = [str(segment) for segment in segments]
    for name in names:
        if name in ("", ".", "..") or "/" in name or not name.isprintable():
            raise InvalidInput(f"{name[:80]!r} is not a name.")
    return "".join(f"/{quote(name, safe='')}" for name in names)


def checked(model: type[M], /, **fields: Any) -> M:
    """A request body, or `InvalidInput` in the words that the server would use."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput(explain(error.errors())) from None


def _settings(*, needed: bool) -> ClientSettings:
    try:
        return ClientSettings() if needed else ClientSettings.model_construct()
    except SettingsError as error:
        raise InvalidInput(str(error)) from None


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or address.query:
        raise InvalidInput("FABRICMGR_URL must look like https://fabricmgr.example.net:8470, with no password in it.")
    return address


def _authorization(token: str | None) -> dict[str, str]:
    token = (token or "").strip()
    if not token:
        raise InvalidInput("Set FABRICMGR_TOKEN or FABRICMGR_TOKEN_FILE. A new server prints the admin token once.")
    if not (token.isascii() and token.isprintable()):
        raise InvalidInput("FABRICMGR_TOKEN holds characters that no token has. Copy it again.")
    return {"Authorization": f"Bearer {token}"}


def _trust(address: httpx.URL, ca_file: Path | str | None) -> ssl.SSLContext:
    if address.scheme == "http":
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used, so spare the time that loading CAs takes
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InvalidInput(f"The CA file {ca_file} cannot be used: {error}") from None


def _param(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.astimezone().isoformat() if value.tzinfo is None else value.isoformat()
    return value
