"""Every error leaves as problem+json, with a stable code."""

from http import HTTPStatus
from typing import Any

import structlog
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException
from pydantic import ValidationError

from fabricmgr.api.requestlog import notes
from fabricmgr.control.identity.oidc import NoRole
from fabricmgr.domain.audience import refusal
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.base import explain
from fabricmgr.models.problems import PROBLEM_JSON, Problem, device_failed
from fabricmgr.models.tenants import Operation

log = structlog.get_logger()

# Any other code is a conflict with the state of things: 409.
_STATUS = {
    "invalid_request": 400,
    "unknown_node": 400,
    "unknown_gpu": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "stale": 412,
    "too_large": 413,
    "rate_limited": 429,
    "internal_error": 500,
    "device_unavailable": 503,
    "database_unavailable": 503,
    "provider_unavailable": 503,
}
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}, 503: {"Retry-After": "2"}}


class OperationFailed(Exception):
    def __init__(self, operation: Operation) -> None:
        self.operation = operation


def _problem(code: str, detail: str) -> Problem:
    status = HTTPStatus(_STATUS.get(code, 409))
    printable = detail.encode(errors="replace").decode()
    return Problem(title=status.phrase, status=status, code=code, detail=printable)


def describe(request: Request[Any, Any, Any], error: Exception) -> Problem:
    """Word the error for whoever asked, and note it for the access log as how the request ended."""
    notes(request.scope).refusal = problem = _worded(request, error)
    if isinstance(error, NoRole):
        notes(request.scope).outsider = error.name
    return problem


def _worded(request: Request[Any, Any, Any], error: Exception) -> Problem:
    match error:
        case Rejected():
            return _problem(error.code, error.detail if _is_staff(request) else refusal(error.code, error.detail))
        case OperationFailed(operation=operation):
            return device_failed(operation)
        case ValidationException():
            return _problem("invalid_request", _what_is_wrong(error))
        case HTTPException(status_code=404):
            return _problem("not_found", "There is no such route. /schema/openapi.json lists them.")
        case HTTPException(status_code=405):
            return _problem("method_not_allowed", f"This route does not take {request.scope['method']}.")
        case HTTPException(status_code=413):
            return _problem("too_large", "A request body is limited to 1 MiB, and a site document to 64 MiB.")
        case HTTPException() if error.status_code < 500:
            return _problem("invalid_request", error.detail)
    log.error("request failed", exc_info=error)
    request_id = structlog.contextvars.get_contextvars().get("request")
    return _problem("internal_error", f"The server failed. Its log has the cause, under request {request_id}.")


def _is_staff(request: Request[Any, Any, Any]) -> bool:
    """Someone who has not signed in is told no more than a tenant."""
    caller = request.scope.get("user")
    return caller is not None and caller.tenant_id is None


def respond(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    problem = describe(request, error)
    body = problem.model_dump_json(exclude=None if problem.operation else {"operation"}).encode()
    headers = {**HEADERS.get(problem.status, {}), **(getattr(error, "headers", None) or {})}
    return Response(body, status_code=problem.status, media_type=PROBLEM_JSON, headers=headers)


def _what_is_wrong(error: ValidationException) -> str:
    cause = error.__cause__
    while cause and not isinstance(cause, ValidationError):
        cause = cause.__cause__
    if isinstance(cause, ValidationError):
        return explain(cause.errors())
    faults = error.extra if isinstance(error.extra, list) else []
    return some(f"{fault.get('key', 'body')}: {fault['message']}" for fault in faults) or error.detail
