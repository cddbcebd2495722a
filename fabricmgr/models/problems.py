"""Errors, as RFC 9457 has them."""

from pydantic import Field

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
