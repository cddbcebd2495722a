"""Maintenance windows, and tenants' notices."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from uuid import uuid4

from fabricmgr.client.base import Connection, checked, route
from fabricmgr.client.tenants import Gpus, given, selected
from fabricmgr.models.windows import NewWindow, Notice, Window


class Windows(Connection):
    def windows(self, *, states: Sequence[str] = ()) -> Iterator[Window]:
        """Those that are scheduled or active, unless `states` says otherwise."""
        return self._list(Window, "/maintenance/windows", state=states)

    def window(self, id: int) -> Window:
        return self._get(Window, route("maintenance", "windows", id))

    def schedule_window(
        self,
        gpus: Gpus | None = None,
        *,
        racks: Sequence[str] = (),
        device: str | None = None,
        starts_at: datetime | None = None,
        ends_at: datetime,
        reason: str,
        notice: str | None = None,
        pause: bool | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> Window:
        """Plan work on trays and racks, or on a device. Tenants read `notice`, and never `reason`."""
        optional = given(gpus=selected(gpus), device=device, starts_at=starts_at, notice=notice, pause=pause)
        body = checked(NewWindow, racks=racks, ends_at=ends_at, reason=reason, **optional)
        headers, params = {"Idempotency-Key": idempotency_key or str(uuid4())}, {"dry_run": dry_run}
        return self._call(Window, "POST", "/maintenance/windows", body=body, params=params, headers=headers)

    def close_window(self, id: int) -> None:
        """Cancel a window, or end it early."""
        self.request("DELETE", route("maintenance", "windows", id))

    def notices(self, tenant: str) -> Iterator[Notice]:
        return self._list(Notice, route("tenants", tenant, "notices"))
