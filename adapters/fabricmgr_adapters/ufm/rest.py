"""Requests to one UFM, and what each failure says about whether a write took effect."""

import asyncio
import ssl
import time
from collections.abc import Container

import httpx

from fabricmgr.domain.devices import Cause, DeviceError, Endpoint, OutcomeUnknown, Refused, Temporary, Unreachable
from fabricmgr_adapters.messages import basic_secret, client_files, connection_cause, quote, with_certificate

# Apache closes an idle connection after 5 s. A write that raced with that would have an unknown outcome.
_LIMITS = httpx.Limits(max_connections=64, max_keepalive_connections=16, keepalive_expiry=3)
# Only these prove that no byte of a request left. After any other failure, a write may have reached UFM.
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class Rest:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._credentials = endpoint.credentials
        self._client: httpx.AsyncClient | None = None
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls_loaded = False
        self._answered = False

    async def get(self, path: str, *, allow: Container[int] = ()) -> httpx.Response:
        return await self.send("GET", path, time.monotonic() + self._endpoint.read_timeout_s, allow=allow)

    async def send(
        self, method: str, path: str, deadline: float, body: object = None, *, allow: Container[int] = ()
    ) -> httpx.Response:
        """The reply, if its status is 2xx or allowed. The deadline bounds the whole exchange, however it trickles."""
        client = self._connect()
        if (left_s := deadline - time.monotonic()) <= 0:
            raise Unreachable("UFM did not answer in time")
        # Connecting gives up just before the deadline, which would leave us unsure whether the request was sent.
        timeout = httpx.Timeout(None, connect=0.9 * left_s, pool=0.9 * left_s)
        extensions = {"sni_hostname": self._endpoint.server_name}
        try:
            async with asyncio.timeout(left_s):
                response = await client.request(method, path, json=body, timeout=timeout, extensions=extensions)
        except (httpx.HTTPError, OSError) as error:
            raise await with_certificate(self._lost(error, write=method != "GET"), self._endpoint, "UFM") from None
        self._answered = True
        if response.is_success or response.status_code in allow:
            return response
        raise self.failure(response)

    def failure(self, response: httpx.Response) -> DeviceError:
        status, write = response.status_code, response.request.method != "GET"
        words = "" if response.content.lstrip().startswith(b"<") else quote(response.text, self._credentials)
        said = f"HTTP {status}: {words}" if words else f"HTTP {status}"
        settings, cause = self._sign_in_settings(), Cause.CREDENTIALS
        if status == 401:
            return Refused(f"UFM rejected our credentials (HTTP 401); check {settings}", cause=cause)
        if status == 403:
            return Refused(f"UFM denied the request ({said}); check the user's role, and {settings}", cause=cause)
        if status < 400:
            return Refused(
                f"UFM answered with a redirect (HTTP {status}); check its address, and {settings}", cause=cause
            )
        if status == 421:
            return Refused(
                "UFM's web server goes by another name (HTTP 421); give it as `server_name`", cause=Cause.TLS
            )
        if status == 503 and not is_json(response):
            # A proxy can say so after it has passed a write on.
            return (OutcomeUnknown if write else Unreachable)("UFM is stopped: only its web server answers (HTTP 503)")
        if status in (408, 409, 423, 429, 503):
            return Temporary(f"UFM is busy ({said})")
        if status < 500:
            return Refused(f"UFM refused the request ({said})")
        return (OutcomeUnknown if write else Unreachable)(f"UFM failed ({said})")

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    def _lost(self, error: Exception, *, write: bool) -> DeviceError:
        sent = not isinstance(error, _NEVER_SENT)
        kind = OutcomeUnknown if write and sent else Unreachable
        if isinstance(error, TimeoutError | httpx.TimeoutException):
            limit = f"; a read may take {self._endpoint.read_timeout_s:g} s (FABRICMGR_READ_TIMEOUT_S)"
            return kind(f"UFM did not answer in time{limit if sent and not write else ''}")
        # A certificate may have been renewed. The system's roots take long to load and are left as they are.
        self._tls_loaded = False
        why, cause = connection_cause(_root_cause(error), self._credentials, "UFM", answered=self._answered)
        return kind(f"the call to UFM failed: {why}" if sent else f"cannot reach UFM: {why}", cause=cause)

    def _sign_in_settings(self) -> str:
        """The settings that we signed in with, or with none those that could be used."""
        credentials = self._credentials
        token, username, password = map(credentials.setting, ("UFM_TOKEN", "UFM_USERNAME", "UFM_PASSWORD"))
        if credentials.token:
            return token
        if credentials.cert_file and not credentials.username:
            return f"the user that UFM maps {credentials.setting('UFM_CERT_FILE')} to"
        return f"{username} and {password}, or set {token}"

    def _connect(self) -> httpx.AsyncClient:
        if self._client is None:
            url = self._base_url()
            if url.scheme == "https" and not self._credentials.ca_file:
                self._tls.load_default_certs()
            self._client = httpx.AsyncClient(
                base_url=url,
                headers=self._headers(url),
                verify=self._tls,
                limits=_LIMITS,
                timeout=None,
                trust_env=False,
            )
        if not self._tls_loaded and self._client.base_url.scheme == "https":
            self._load_certificates()
        return self._client

    def _base_url(self) -> httpx.URL:
        try:
            url = httpx.URL(self._endpoint.address)
        except httpx.InvalidURL:
            raise Unreachable("UFM's address has a malformed host or port") from None
        if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 443) < 65536:
            raise Unreachable("UFM's address must be https://HOST, with an optional port and path")
        return url if url.path.strip("/") else url.join("/ufmRestV3" if self._credentials.token else "/ufmRest")

    def _headers(self, url: httpx.URL) -> dict[str, str]:
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        if name := self._endpoint.server_name:  # Apache answers 421 if this differs from the name in the handshake.
            headers["Host"] = f"{name}:{url.port}" if url.port else name
        if token := (self._credentials.token or "").strip():
            if not (token.isascii() and token.isprintable()):
                setting = self._credentials.setting("UFM_TOKEN")
                raise Unreachable(f"{setting} must be one line of ASCII", cause=Cause.CREDENTIALS)
            headers["Authorization"] = f"Basic {token}"  # UFM wants the token as it is, under this scheme.
        elif self._credentials.username:
            headers["Authorization"] = f"Basic {basic_secret(self._credentials)}"
        return headers

    def _load_certificates(self) -> None:
        credentials, setting = self._credentials, self._credentials.setting("UFM_CA_FILE")
        try:
            if credentials.ca_file:
                self._tls.load_verify_locations(credentials.ca_file)
            setting = client_files(credentials, "UFM")
            if credentials.cert_file:  # The empty password keeps OpenSSL from prompting for one.
                self._tls.load_cert_chain(credentials.cert_file, credentials.key_file, password="")
        except OSError as error:
            raise Unreachable(f"cannot load {setting}: {error.strerror}", cause=Cause.TLS) from None
        self._tls_loaded = True


def is_json(response: httpx.Response) -> bool:
    """Whether UFM itself answered, rather than the Apache in front of it."""
    return response.content.lstrip().startswith((b"{", b"[", b'"'))


def _root_cause(error: BaseException) -> str:
    """Find why a call failed.

    httpx often says nothing, or only that all attempts failed; the error that it wraps says why.
    """
    text = str(error)
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLWantReadError | ssl.SSLWantWriteError):
            text = str(cause)
        cause = cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
    return text or "the connection was closed"
