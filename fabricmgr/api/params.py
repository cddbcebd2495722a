"""The parameters that many routes share. A route gets them by naming `paging: Paged` or `options: Asked`."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from litestar.di import NamedDependency, Provide
from litestar.params import HeaderParameter, QueryParameter, SkipValidation
from pydantic import AwareDatetime, TypeAdapter, ValidationError

from fabricmgr.control.operations.coordinator import Options
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.store.paging import Paging

DryRun = Annotated[bool, QueryParameter(description="Check and plan, but change nothing.")]
IfMatch = Annotated[str | None, HeaderParameter(name="If-Match", description="An ETag: 412 if it is out of date.")]
Abandon = Annotated[list[str] | None, QueryParameter(description="A rack that is down, to release GPUs on regardless.")]
# A time arrives as text, for `moment` to read: Litestar's own parser insists on seconds.
A_TIME = {"format": "date-time"}
When = Annotated[str | None, QueryParameter(schema_extra=A_TIME)]
TenantId = Annotated[int | None, QueryParameter(ge=1, lt=2**31, description="Finds a tenant whose name was reused.")]
Paged = NamedDependency[SkipValidation[Paging]]
Asked = NamedDependency[SkipValidation[Options]]
_AWARE = TypeAdapter[datetime](AwareDatetime)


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


def moment(name: str, value: str | datetime | None) -> datetime | None:
    """Read a time from a query string, and give it in UTC. Its seconds may be left out, but not its zone."""
    if value is None:
        return None
    with suppress(ValidationError):
        if 1970 <= (read := _AWARE.validate_python(value)).year < 9999:
            return read.astimezone(UTC)
    advice = "give a time with its zone, such as 2026-03-02T10:00Z. In a URL, a + is written %2B."
    raise Rejected("invalid_request", ForAnyone(f"{name}: {advice}"))
