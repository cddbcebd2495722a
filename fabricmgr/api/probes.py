"""Liveness and readiness, which need no token."""

from litestar import get

from fabricmgr.api.call import OPEN, Call
from fabricmgr.domain.errors import Rejected


@get(["/healthz", "/api/v1/healthz"], opt=OPEN, include_in_schema=False)
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@get(["/readyz", "/api/v1/readyz"], opt=OPEN, include_in_schema=False)
async def ready(request: Call) -> dict[str, str]:
    """Say whether this replica can serve.

    Devices have no say in this: one dead rack must not take the API away from the others.
    """
    await request.plane.database.ping()
    if not request.plane.replica.lease.term.good:
        raise Rejected("database_unavailable", "This server has not been able to renew its lease.")
    return {"status": "ok"}


HANDLERS = [alive, ready]
