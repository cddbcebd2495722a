"""Onboarding, adoption, maintenance, usage and recovery."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal, Unpack

from fabricmgr.client.base import checked, route
from fabricmgr.client.operations import ChangeOptions, Operations
from fabricmgr.client.tenants import Gpus, selected
from fabricmgr.models.adoption import Adoption, Candidates, Decided, Decision, Differences
from fabricmgr.models.evidence import IsolationReport, Usage
from fabricmgr.models.maintenance import (
    Cordon,
    Maintenance,
    NodeResult,
    Pause,
    Replacement,
    Resume,
    Uncordon,
    Wipe,
    Wiped,
)
from fabricmgr.models.onboarding import Diagnosis, Draft, SheetImport
from fabricmgr.models.site import Node, Site
from fabricmgr.models.tenants import Operation


class Lifecycle(Operations):
    def discover_site(self, outline: Site) -> Draft:
        """Fill in the trays of a document that has only addresses. Nothing is stored."""
        return self._call(Draft, "POST", "/site/discover", body=outline)

    def import_sheet(self, draft: Site, sheet: str) -> Draft:
        """Fill in a draft's hosts and ports from CSV. Nothing is stored."""
        return self._call(Draft, "POST", "/site/import", body=checked(SheetImport, site=draft, sheet=sheet))

    def doctor(self, draft: Site | None = None) -> Diagnosis:
        return self._call(Diagnosis, "POST" if draft else "GET", "/doctor", body=draft)

    def node(self, name: str, *, from_ufm: bool = False) -> Node:
        """`from_ufm` gives it the ports that UFM now lists under its name."""
        return self._get(Node, route("nodes", name, *["draft"] * from_ufm))

    def put_node(
        self, node: Node, *, rack: str | None = None, dry_run: bool = False, if_match: str | None = None
    ) -> NodeResult:
        params, headers = {"rack": rack, "dry_run": dry_run}, {"If-Match": if_match}
        return self._call(NodeResult, "PUT", route("nodes", node.name), body=node, params=params, headers=headers)

    def adoptable(self) -> Candidates:
        return self._get(Candidates, "/adoption")

    def adopt(self, tenants: Mapping[str, Iterable[tuple[str, int | str]]], *, dry_run: bool = False) -> Candidates:
        """`adopt({"blue": [("rack00", 3), ("rack01", 1), ("compute", "0x20")]})`"""
        listed = [
            {"name": name, "partitions": [{"device": device, "id": number} for device, number in partitions]}
            for name, partitions in tenants.items()
        ]
        body = checked(Adoption, tenants=listed)
        return self._call(Candidates, "POST", "/adoption", body=body, params={"dry_run": dry_run})

    def maintenance(self) -> Maintenance:
        return self._get(Maintenance, "/maintenance")

    def cordon(self, gpus: Gpus | None = None, *, racks: Sequence[str] = (), reason: str) -> Maintenance:
        body = checked(Cordon, gpus=selected(gpus) or [], racks=racks, reason=reason)
        return self._call(Maintenance, "POST", "/cordon", body=body)

    def uncordon(self, gpus: Gpus | None = None, *, racks: Sequence[str] = ()) -> Maintenance:
        body = checked(Uncordon, gpus=selected(gpus) or [], racks=racks)
        return self._call(Maintenance, "POST", "/uncordon", body=body)

    def pause(self, device: str | None = None, *, reason: str) -> Maintenance:
        """Stop writing to a rack or subnet, or with none to the whole site."""
        return self._call(Maintenance, "POST", "/pause", body=checked(Pause, device=device, reason=reason))

    def resume(self, device: str | None = None, *, force: bool = False) -> Maintenance:
        return self._call(Maintenance, "POST", "/resume", body=checked(Resume, device=device, force=force))

    def replace_tray(
        self,
        tenant: str,
        node: str,
        *,
        spare: str | None = None,
        reason: str | None = None,
        abandon: Sequence[str] = (),
        **options: Unpack[ChangeOptions],
    ) -> Operation:
        """Swap the tenant's GPUs on `node` for a spare's, and cordon it."""
        body = checked(Replacement, node=node, spare=spare, **({} if reason is None else {"reason": reason}))
        return self._change("POST", route("tenants", tenant, "replace"), body, {"abandon": abandon}, **options)

    def confirm_wipe(self, gpus: Gpus, *, started_at: datetime | None = None) -> Wiped:
        return self._call(Wiped, "POST", "/wiped", body=checked(Wipe, gpus=selected(gpus), started_at=started_at))

    def isolation_report(self, tenant: str) -> IsolationReport:
        return self._get(IsolationReport, route("tenants", tenant, "report"))

    def isolation_page(self, tenant: str) -> str:
        return self.request("GET", route("tenants", tenant, "report.html")).text

    def usage(self, since: datetime | None = None, until: datetime | None = None, tenant: str | None = None) -> Usage:
        return self._get(Usage, "/usage", since=since, until=until, tenant=tenant)

    def usage_csv(self, since: datetime | None = None, until: datetime | None = None, tenant: str | None = None) -> str:
        return self.request("GET", "/usage.csv", params={"since": since, "until": until, "tenant": tenant}).text

    def differences(self) -> Differences:
        return self._get(Differences, "/recovery")

    def take_side(
        self, side: Literal["fabric", "database"], tenants: Sequence[str], *, dry_run: bool = False
    ) -> Decided:
        body = checked(Decision, side=side, tenants=tenants)
        return self._call(Decided, "POST", "/recovery", body=body, params={"dry_run": dry_run})
