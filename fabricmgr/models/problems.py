"""Errors, as RFC 9457 has them."""

from pydantic import Field

from fabricmgr.domain.errors import some
from fabricmgr.models.base import Output
from fabricmgr.models.tenants import Operation

PROBLEM_JSON = "application/problem+json"


class Problem(Output):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="The cause and the way out, for people.")
    operation: Operation | None = Field(None, description="With device_failed: the operation and its rollback.")


def device_failed(operation: Operation) -> Problem:
    """The server's answer, and what a client that polled makes of the same operation."""
    cause = operation.error.detail.rstrip(".") if operation.error else "It failed"
    sequel = (
        "Everything was rolled back, so it is safe to try again."
        if operation.state == "rolled_back"
        else f"The rollback is waiting for {some(operation.waiting_for)}, and will be finished for you."
    )
    detail = f"{cause}. {sequel}".encode(errors="replace").decode()
    return Problem(title="Bad Gateway", status=502, code="device_failed", detail=detail, operation=operation)
