"""Drafting a site document, and checking the devices against one."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from fabricmgr.models.base import Input, Output
from fabricmgr.models.site import Site

Status: TypeAlias = Literal["ok", "warning", "error"]


class SheetImport(Input):
    site: Site = Field(description="The draft to fill in.")
    sheet: Annotated[str, Field(max_length=16 * 1024 * 1024)] = Field(
        description="CSV with rack, tray, host, gpu0, …, or with host and uid; or nvidia-smi's output through pdsh."
    )


class Draft(Output):
    site: Site
    sheet: str = Field(description="Its trays as CSV, to fill in and import.")
    warnings: list[str]


class Check(Output):
    device: str
    check: str = Field(description="reachable, tls, credentials, certificate, version, trays, ports, keys, …")
    status: Status
    detail: str
    fix: str | None = None


class Diagnosis(Output):
    status: Status = Field(description="The worst of its checks.")
    checks: list[Check]

    def alike(self) -> list[list[Check]]:
        """What did not pass, errors first. Checks that have one fix, on however many devices, come together."""
        groups: dict[object, list[Check]] = {}
        for each in self.checks:
            if each.status != "ok":
                groups.setdefault((each.check, each.status, each.fix), []).append(each)
        return sorted(groups.values(), key=lambda group: group[0].status != "error")
