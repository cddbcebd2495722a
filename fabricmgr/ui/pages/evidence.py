"""What a customer or an auditor is handed: the isolation report, and usage."""

from datetime import UTC, datetime, time, timedelta

from litestar import Response, get
from litestar.params import FromPath
from pydantic import BaseModel

from fabricmgr.api import printable
from fabricmgr.api.call import Call, needs
from fabricmgr.control import evidence, usage
from fabricmgr.domain.access import Right
from fabricmgr.models.base import Text
from fabricmgr.models.evidence import Usage
from fabricmgr.ui import forms
from fabricmgr.ui.forms import Day
from fabricmgr.ui.render import page


class Period(BaseModel):
    since: Day | None = None
    until: Day | None = None  # included, as people count days
    tenant: Text | None = None


@get("/tenants/{name:str}/report", opt=needs(Right.READ_OWN))
async def show_report(request: Call, name: FromPath[str]) -> Response[str]:
    return printable.page(await evidence.report(request.plane, request.caller, name))


@get("/usage", opt=needs(Right.READ_OWN))
async def show_usage(request: Call) -> Response[str]:
    return await page(request, "usage.html", usage=await _usage(request), asked=forms.query(request, Period))


@get("/usage.csv", opt=needs(Right.READ_OWN))
async def download_usage(request: Call) -> Response[str]:
    text = usage.as_csv(await _usage(request))
    return Response(text, media_type="text/csv", headers={"Content-Disposition": "attachment"})


async def _usage(request: Call) -> Usage:
    asked = forms.query(request, Period)
    since = datetime.combine(asked.since, time.min, UTC) if asked.since else None
    until = datetime.combine(asked.until + timedelta(days=1), time.min, UTC) if asked.until else None
    return await usage.report(request.plane, request.caller, since, until, asked.tenant)
