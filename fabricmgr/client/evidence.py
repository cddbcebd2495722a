"""Isolation reports and usage."""

from datetime import datetime

from fabricmgr.client.base import Connection, route
from fabricmgr.models.evidence import IsolationReport, Usage


class Evidence(Connection):
    def isolation_report(self, tenant: str) -> IsolationReport:
        return self._get(IsolationReport, route("tenants", tenant, "report"))

    def isolation_page(self, tenant: str) -> str:
        return self.request("GET", route("tenants", tenant, "report.html")).text

    def usage(self, since: datetime | None = None, until: datetime | None = None, tenant: str | None = None) -> Usage:
        return self._get(Usage, "/usage", since=since, until=until, tenant=tenant)

    def usage_csv(self, since: datetime | None = None, until: datetime | None = None, tenant: str | None = None) -> str:
        return self.request("GET", "/usage.csv", params={"since": since, "until": until, "tenant": tenant}).text
