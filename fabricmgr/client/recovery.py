"""After a restore: what differs, and taking a side."""

from collections.abc import Sequence
from typing import Literal

from fabricmgr.client.base import Connection, checked
from fabricmgr.models.adoption import Decided, Decision, Differences


class Recovery(Connection):
    def differences(self) -> Differences:
        return self._get(Differences, "/recovery")

    def take_side(
        self, side: Literal["fabric", "database"], tenants: Sequence[str], *, dry_run: bool = False
    ) -> Decided:
        body = checked(Decision, side=side, tenants=tenants)
        return self._call(Decided, "POST", "/recovery", body=body, params={"dry_run": dry_run})
