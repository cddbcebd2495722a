"""Shorthands for tests of reservations."""

from datetime import UTC, datetime, timedelta

import asyncpg

from tests.support.api import gpus, until_passes

_BASE = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=2)


def day(number):
    """A midnight in the future, as the API takes it and as its messages spell it."""
    return f"{_BASE + timedelta(days=number):%Y-%m-%dT%H:%MZ}"


def soon(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


async def reserve(api, tenant, start, end, *specs, headers=None, **more):
    period = {"ends_at": end} | ({"starts_at": start} if start else {})
    body = {"tenant": tenant, **period, **(gpus(*specs) if specs else {}), **more}
    return await api.post("/reservations", json=body, headers=headers)


async def let_days_pass(database_url, days):
    back, connection = f"interval '{days} d'", await asyncpg.connect(database_url)
    try:
        await connection.execute(
            f"""UPDATE reservations SET starts_at = starts_at - {back}, due_at = due_at - {back},
                ends_at = ends_at - {back};
            CREATE TEMP TABLE moved AS SELECT * FROM bookings; DELETE FROM bookings;
            UPDATE moved SET period = tstzrange(lower(period) - {back}, upper(period) - {back});
            INSERT INTO bookings SELECT * FROM moved; NOTIFY fabricmgr, 'clock'"""
        )
    finally:
        await connection.close()


def trays(reservation):
    return [each["node"] for each in reservation["gpus"]]


async def until_reservation(api, reservation, **fields):
    async def reached():
        found = await api.read(f"/reservations/{reservation['id']}")
        assert {name: found[name] for name in fields} == fields, found
        return found

    return await until_passes(reached)
