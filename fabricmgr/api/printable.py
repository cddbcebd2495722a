"""An isolation report, of now or of a past period, as one file that needs nothing else to be read or printed."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import Response

from fabricmgr.domain.kinds import KINDS
from fabricmgr.models.evidence import IsolationReport
from fabricmgr.models.incidents import PeriodReport, ending

_TEMPLATES = Environment(
    loader=PackageLoader("fabricmgr.api"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'", "Cache-Control": "no-store"}


def page(report: IsolationReport) -> Response[str]:
    name = "period-report.html" if isinstance(report, PeriodReport) else "isolation-report.html"
    html = _TEMPLATES.get_template(name).render(report=report, kinds=KINDS, ending=ending)
    return Response(html, media_type="text/html", headers=_HEADERS)
