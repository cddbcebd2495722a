"""The site document."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabricmgr.client.base import Connection, route
from fabricmgr.models.fleet import RackDetail
from fabricmgr.models.site import Site, SiteResult


@dataclass(frozen=True, slots=True)
class StoredSite:
    document: Site
    etag: str


class AppliedSite(SiteResult):
    etag: str  # after a dry run, that of the site which it was compared with


class Sites(Connection):
    def site(self) -> StoredSite:
        response = self.request("GET", "/site")
        return StoredSite(self._read(Site, response), response.headers["ETag"])

    def apply_site(
        self, site: Site, *, dry_run: bool = False, if_match: str | None = None, readdress: Sequence[str] = ()
    ) -> AppliedSite:
        """Replace the site, all or nothing. This consents to deleting the default partition of each managed rack."""
        params = {"dry_run": dry_run, "readdress": readdress}
        response = self.request("PUT", "/site", body=site, params=params, headers={"If-Match": if_match})
        return AppliedSite(**dict(self._read(SiteResult, response)), etag=response.headers["ETag"])

    def trust_rack(self, name: str) -> RackDetail:
        """Accept the controller that now answers at the rack's address, although its identity has changed."""
        return self._call(RackDetail, "POST", route("racks", name, "trust"))
