"""What reservations add to an allocation by count."""

from contextlib import AsyncExitStack

from benchmarks.fleet import SPARE_TRAYS, timed
from benchmarks.measures import Row, medians, ratio
from tests.support.api import ok
from tests.support.reserving import day, reserve


async def booked(lab):
    """Two equal fleets of the largest size. In one, 10,000 reservations book a tray of every rack, week by week."""
    count = lab.scaled(10_000, 100)
    async with AsyncExitStack() as stack:
        full, empty = await lab.build(lab.sizes[-1], stack), await lab.fleet(lab.sizes[-1])
        await _book(full, count)

        async def sampler(fleet):
            tenant = await fleet.new_tenant()

            async def sample():
                took_s = await timed(fleet.api.post(f"/tenants/{tenant}/allocate", json={"count": 16}))
                ok(await fleet.api.set(tenant))
                return took_s

            return sample

        times_s = await medians(lab.scaled(60, 5), await sampler(full), await sampler(empty))
        yield ratio(f"Allocation by count among {full}, with {count:,} reservations", *times_s, 1.25)
        took_s = await timed(reserve(full.api, await full.new_tenant(), day(1), day(2), count=64, segment=2))
        yield Row(f"One more reservation by count among {full}", f"{took_s:.2f} s", "", True)


async def _book(fleet, count):
    await fleet.query(
        f"""WITH trays AS (SELECT id, row_number() OVER () - 1 AS turn FROM nodes WHERE tray = {SPARE_TRAYS[-1]}),
        wanted AS (SELECT n + 1 AS id, trays.id AS node_id, now() + (n / {fleet.racks} + 1) * interval '7 d' AS start
            FROM generate_series(0, {count - 1}) n JOIN trays ON turn = n % {fleet.racks}),
        made AS (INSERT INTO reservations (id, tenant_id, starts_at, ends_at, at_end, trays, caller, due_at)
            SELECT 1000 + id, (SELECT min(id) FROM tenants), start, start + '7 d', 'release', 1, '', start FROM wanted)
        INSERT INTO bookings (reservation_id, node_id, period)
        SELECT 1000 + id, node_id, tstzrange(start, start + '7 d') FROM wanted"""
    )
    await fleet.query("ANALYZE")
