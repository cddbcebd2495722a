"""Reservations."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from uuid import uuid4

from fabricmgr.client.base import Connection, checked, route
from fabricmgr.client.tenants import Gpus, given, selected
from fabricmgr.domain.reservations import AtEnd
from fabricmgr.models.reservations import NewReservation, Reservation, ReservationPatch


class Reservations(Connection):
    def reservations(self, *, tenant: str | None = None, states: Sequence[str] = ()) -> Iterator[Reservation]:
        return self._list(Reservation, "/reservations", tenant=tenant, state=states)

    def reservation(self, id: int) -> Reservation:
        return self._get(Reservation, route("reservations", id))

    def reserve(
        self,
        tenant: str,
        gpus: Gpus | None = None,
        *,
        ends_at: datetime,
        starts_at: datetime | None = None,
        count: int | None = None,
        segment: int | None = None,
        racks: int | None = None,
        at_end: AtEnd = "keep",
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> Reservation:
        """Book the trays named, `count` GPUs or whole `racks`, from `starts_at` or from now."""
        amount = given(gpus=selected(gpus), count=count, segment=segment, racks=racks, starts_at=starts_at)
        body = checked(NewReservation, tenant=tenant, ends_at=ends_at, at_end=at_end, **amount)
        headers = {"Idempotency-Key": idempotency_key or str(uuid4())}
        return self._call(Reservation, "POST", "/reservations", body=body, params={"dry_run": dry_run}, headers=headers)

    def update_reservation(
        self,
        id: int,
        *,
        starts_at: datetime | None = None,
        ends_at: datetime | None = None,
        at_end: AtEnd | None = None,
        dry_run: bool = False,
        if_match: str | None = None,
    ) -> Reservation:
        body = checked(ReservationPatch, **given(starts_at=starts_at, ends_at=ends_at, at_end=at_end))
        path, params = route("reservations", id), {"dry_run": dry_run}
        return self._call(Reservation, "PATCH", path, body=body, params=params, headers={"If-Match": if_match})

    def cancel_reservation(self, id: int, *, if_match: str | None = None) -> None:
        """The tenant keeps the GPUs that it has."""
        self.request("DELETE", route("reservations", id), headers={"If-Match": if_match})
