"""The parameters that many routes share. A route gets them by naming `paging: Paged` or `options: Asked`."""

from datetime import UTC, datetime
from typing import Annotated

from litestar.di import NamedDependency, Provide
from litestar.params import HeaderParameter, QueryParameter, SkipValidation

from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.errors import Rejected
from fabricmgr.store.paging import Paging

DryRun = Annotated[bool, QueryParameter(description="Check and plan, but change nothing.")]
IfMatch = Annotated[str | None, HeaderParameter(name="If-Match", description="An ETag: 412 if it is out of date.")]
Abandon = Annotated[list[str] | None, QueryParameter(description="A rack that is down, to release GPUs on regardless.")]
Paged = NamedDependency[SkipValidation[Paging]]
Asked = NamedDependency[SkipValidation[Options]]


async def _paging(
    limit: Annotated[int, QueryParameter(ge=1, le=1000)] = 1000,
    cursor: Annotated[str | None, QueryParameter(description="The `next` of the page before.")] = None,
) -> Paging:
    return Paging(limit, cursor)


async def _options(
    dry_run: DryRun = False,
    prefer: Annotated[str, HeaderParameter(name="Prefer", description="`respond-async` answers 202 at once.")] = "",
    idempotency_key: Annotated[
        str | None,
        HeaderParameter(name="Idempotency-Key", min_length=1, max_length=255, description="Makes a repeat harmless."),
    ] = None,
    if_match: IfMatch = None,
) -> Options:
    return Options(dry_run, "respond-async" not in prefer.lower(), idempotency_key, if_match)


DEPENDENCIES = {"paging": Provide(_paging), "options": Provide(_options)}


def moment(name: str, value: datetime | None) -> datetime | None:
    """A time from a query string, in UTC."""
    if value is None:
        return None
    if value.tzinfo is None or not 1970 <= value.year < 9999:
        raise Rejected("invalid_request", f"{name}: give a time with its zone, such as 2026-03-02T10:00:00Z.")
    return value.astimezone(UTC)
