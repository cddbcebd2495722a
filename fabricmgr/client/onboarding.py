"""Drafting and checking a site document, and adopting what is already there."""

from collections.abc import Iterable, Mapping

from fabricmgr.client.base import Connection, checked
from fabricmgr.models.adoption import Adoption, Candidates, PartitionRef
from fabricmgr.models.onboarding import Diagnosis, Draft, SheetImport
from fabricmgr.models.site import Site


class Onboarding(Connection):
    def discover_site(self, outline: Site) -> Draft:
        """Fill in the trays of a document that has only addresses. Nothing is stored."""
        return self._call(Draft, "POST", "/site/discover", body=outline)

    def import_sheet(self, draft: Site, sheet: str) -> Draft:
        """Fill in a draft's hosts and ports from CSV. Nothing is stored."""
        return self._call(Draft, "POST", "/site/import", body=checked(SheetImport, site=draft, sheet=sheet))

    def doctor(self, draft: Site | None = None) -> Diagnosis:
        return self._call(Diagnosis, "POST" if draft else "GET", "/doctor", body=draft)

    def adoptable(self) -> Candidates:
        return self._get(Candidates, "/adoption")

    def adopt(
        self, tenants: Mapping[str, Iterable[PartitionRef | tuple[str, int | str]]], *, dry_run: bool = False
    ) -> Candidates:
        """`adopt({"blue": [("rack00", 3), ("rack01", 1), ("compute", "0x20")]})`

        A `PartitionRef` can also name the group that its partition becomes.
        """
        listed = [{"name": name, "partitions": list(map(_ref, partitions))} for name, partitions in tenants.items()]
        body = checked(Adoption, tenants=listed)
        return self._call(Candidates, "POST", "/adoption", body=body, params={"dry_run": dry_run})


def _ref(partition: PartitionRef | tuple[str, int | str]) -> object:
    return partition if isinstance(partition, PartitionRef) else {"device": partition[0], "id": partition[1]}
