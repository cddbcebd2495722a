"""The isolation report as one file that needs nothing else to be read or printed."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import Response

from fabricmgr.domain.kinds import KINDS
from fabricmgr.models.evidence import IsolationReport

_TEMPLATES = Environment(
    loader=PackageLoader("fabricmgr.api"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'", "Cache-Control": "no-store"}


def page(report: IsolationReport) -> Response[str]:
    html = _TEMPLATES.get_template("isolation-report.html").render(report=report, kinds=KINDS)
    return Response(html, media_type="text/html", headers=_HEADERS)
