"""Isolation reports, incidents and usage."""

from collections.abc import Iterator
from datetime import UTC, datetime

from fabricmgr.client.base import Connection, Params, route
from fabricmgr.models.evidence import IsolationReport, Usage
from fabricmgr.models.incidents import Incident, PeriodReport
from fabricmgr.models.usage import Deduction

_NEVER = datetime(9998, 1, 1, tzinfo=UTC)


def _period(since: datetime | None, until: datetime | None, tenant_id: int | None) -> Params:
    """With no parameter at all the route reads the devices, so an open end is spelt out. The server cuts it to now."""
    return {"since": since, "until": until or _NEVER, "tenant_id": tenant_id}


class Evidence(Connection):
    def isolation_report(self, tenant: str) -> IsolationReport:
        return self._get(IsolationReport, route("tenants", tenant, "report"))

    def isolation_page(self, tenant: str) -> str:
        return self.request("GET", route("tenants", tenant, "report.html")).text

    def period_report(
        self, tenant: str, since: datetime | None = None, until: datetime | None = None, tenant_id: int | None = None
    ) -> PeriodReport:
        """From the tenant's creation until now, unless told otherwise. `tenant_id` finds one whose name was reused."""
        return self._get(PeriodReport, route("tenants", tenant, "report"), **_period(since, until, tenant_id))

    def period_page(
        self, tenant: str, since: datetime | None = None, until: datetime | None = None, tenant_id: int | None = None
    ) -> str:
        params = _period(since, until, tenant_id)
        return self.request("GET", route("tenants", tenant, "report.html"), params=params).text

    def incidents(
        self,
        *,
        tenant: str | None = None,
        tenant_id: int | None = None,
        device: str | None = None,
        severity: str | None = None,
        open: bool | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        page_size: int = 100,
    ) -> Iterator[Incident]:
        """List incidents, newest first."""
        filters = {"tenant": tenant, "tenant_id": tenant_id, "device": device, "severity": severity, "open": open}
        return self._list(Incident, "/incidents", **filters, since=since, until=until, limit=page_size)

    def usage(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        tenant: str | None = None,
        *,
        by: str | None = None,
        monthly: bool = False,
    ) -> Usage:
        """`by` adds the sums over that label, and `monthly` gives a row for each calendar month."""
        return self._get(Usage, "/usage", since=since, until=until, tenant=tenant, by=by, monthly=monthly or None)

    def usage_csv(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        tenant: str | None = None,
        *,
        by: str | None = None,
        monthly: bool = False,
    ) -> str:
        params: Params = {"since": since, "until": until, "tenant": tenant, "by": by, "monthly": monthly or None}
        return self.request("GET", "/usage.csv", params=params).text

    def deductions(
        self, since: datetime | None = None, until: datetime | None = None, tenant: str | None = None
    ) -> Iterator[Deduction]:
        """What that period's usage leaves out, oldest first."""
        return self._list(Deduction, "/usage/deductions", since=since, until=until, tenant=tenant)
