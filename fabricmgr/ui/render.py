"""Templates into replies."""

import asyncio
import hashlib
import time
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import MediaType, Response

from fabricmgr.api.call import Call
from fabricmgr.control.site import maintenance
from fabricmgr.domain.access import Right
from fabricmgr.domain.errors import some
from fabricmgr.ui import forms, security, words
from fabricmgr.ui.live import HELD, Regions

STATIC = Path(__file__).parent / "static"

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {"some": some, **words.FILTERS}
_templates.globals |= {
    "Right": Right,
    "assets": hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.glob("*.*")))).hexdigest()[:8],
}


async def page(request: Call, template: str, /, **context: object) -> Response[str]:
    """A whole page or, for a browser that already shows it, the regions that have changed."""
    regions = Regions()
    context["pause"], context["recovery"] = await maintenance.site_pause(request.plane.replica)
    reply = await asyncio.to_thread(html, request, template, live=regions, **context)
    if HELD not in request.headers:
        return reply
    if regions.layout not in (held := set(request.headers[HELD].split())):
        reply.headers.update({"HX-Retarget": "#content", "HX-Reselect": "#content", "HX-Reswap": "outerHTML"})
        return reply
    return Response(regions.changes(held), media_type=MediaType.HTML)


def html(request: Call, template: str, /, **context: object) -> Response[str]:
    def here(**changes: object) -> str:
        """This page's address with some of its query changed."""
        query = {name: value for name, value in {**request.query_params, **changes}.items() if value}
        return request.url.path + (f"?{urlencode(query)}" if query else "")

    shared = {
        "now": time.time(),
        "me": request.scope.get("user"),
        "csrf": security.csrf_token(request),
        "here": here,
        "query": request.query_params,
        "feedback": forms.feedback(request),
        "live": Regions(),
        "pause": None,
    }
    text = _templates.get_template(template).render(shared | context, path=request.url.path)
    return Response(text, status_code=200, media_type=MediaType.HTML)


def is_htmx(request: Call) -> bool:
    return "hx-request" in request.headers


def go(request: Call, path: str) -> Response[str]:
    status, header = (200, "HX-Redirect") if is_htmx(request) else (303, "Location")
    return Response("", status_code=status, headers={header: path}, media_type=MediaType.HTML)
