"""The route that Prometheus scrapes."""

from dataclasses import dataclass

from litestar import Response, get
from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest

from fabricmgr.api.call import OPEN, Call, bearer
from fabricmgr.api.visits import take_turn
from fabricmgr.control.evidence import metrics
from fabricmgr.control.identity import tokens
from fabricmgr.domain.access import Right


@dataclass(frozen=True, slots=True)
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


@get("/metrics", opt=OPEN, include_in_schema=False)
async def scrape(request: Call) -> Response[bytes]:
    """The metrics token opens this route alone. It needs no database, so a scrape can tell when that is down."""
    token = bearer(request)
    if not tokens.matches(token, request.plane.settings.metrics_token):
        caller = await request.gate.admit(token, request.address)
        await take_turn(request.scope, caller, request.route_handler)
        caller.require(Right.READ_ALL)
    own = metrics.own_certificate(request.app.state.get("certificate_ends"))
    families = [*await metrics.collect(request.plane.replica), own, *PROCESS_COLLECTOR.collect()]
    return Response(generate_latest(_Collected(families)), media_type="text/plain; version=0.0.4")
