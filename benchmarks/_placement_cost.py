"""What one placement costs among 100,000 GPUs, beside one write to a simulated controller that adds no delay."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import uvloop
from rich.table import Table

from fabricmgr.control.operations.placement import grow
from fabricmgr.domain.devices import Endpoint, Partition
from fabricmgr.domain.inventory import TenantRecord
from fabricmgr.domain.placement import choose_racks
from fabricmgr.store.cluster import Cluster
from fabricmgr.store.database import Database
from fabricmgr.store.migrate import migrate
from fabricmgr.store.operations import space
from fabricmgr_adapters.nmxc import NmxController
from fabricmgr_adapters.simulator import Simulator

RACKS, ROUNDS, COUNT = 1389, 200, 128
WRITE = "one write, read back"

# Three racks in four are in use, to a depth that varies from rack to rack.
SITE = f"""
INSERT INTO devices (kind, name, address, mode, state) VALUES ('subnet', 'compute', 'https://ufm', 'manage', 'ready');
INSERT INTO devices (kind, name, address, mode, state)
    SELECT 'rack', 'rack' || n, 'grpc://rack' || n, 'manage', 'ready' FROM generate_series(1, {RACKS}) n;
INSERT INTO nodes (rack_id, name, tray, switches)
    SELECT id, name || '-' || tray, tray, ARRAY['leaf' || id / 2, 'spine' || id / 16, 'core']
    FROM devices, generate_series(0, 17) tray WHERE kind = 'rack' ORDER BY id;
INSERT INTO gpus (node_id, rack_id, index, health)
    SELECT id, rack_id, index, 'healthy' FROM nodes, generate_series(0, 3) index ORDER BY id;
INSERT INTO ports (guid, gpu_id, position, subnet_id, up) SELECT to_hex(id), id, 0, 1, true FROM gpus;
INSERT INTO tenants (name) VALUES ('others'), ('new');
INSERT INTO allocations (gpu_id, tenant_id, committed)
    SELECT g.id, 1, true FROM gpus g JOIN nodes n ON n.id = g.node_id
    WHERE n.rack_id % 4 > 0 AND n.tray < 6 + n.rack_id * 7 % 19;
ANALYZE;
"""


@contextmanager
def timed(samples: dict[str, list[float]], name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    samples[name].append(time.perf_counter() - started)


async def measure(database_url: str, controller_address: str) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = defaultdict(list)
    timing = partial(timed, samples)
    database, controller = Database(database_url), NmxController(Endpoint(controller_address))
    tenant = TenantRecord(2, "new", None, None, 0)
    await migrate(database)
    connection = await database.connect()
    await connection.execute(SITE)
    gpus = frozenset(gpu.location for gpu in (await controller.survey()).gpus[:64])
    for _ in range(ROUNDS):
        with timing(WRITE):
            with timing("the write alone"):
                await controller.create(Partition(1, "benchmark", gpus))
            [partition] = (await controller.partitions(1)).partitions
        await controller.delete(partition)

        await connection.execute("INSERT INTO stale_space VALUES (4), (8)")  # as the last allocation would leave it
        async with database.transaction() as tx:
            with timing("placement with its queries"):
                await grow(tx, tenant, COUNT)
            racks = await space.racks(tx, tenant.id)
        with timing("the placement function"):
            choose_racks(racks, COUNT)
    for each in (connection, database, controller):
        await each.close()
    return samples


def cost_table() -> Table:
    with Cluster(None, durable=False) as cluster, Simulator(racks=1, default_partition="none") as simulator:
        samples = uvloop.run(measure(cluster.url(), simulator.site["racks"][0]["controller"]))
    medians = {name: statistics.median(times) for name, times in samples.items()}
    table = Table("", "median ms", "writes", title=f"Placing {COUNT} of {RACKS * 72:,} GPUs", box=None)
    for name, median in medians.items():
        table.add_row(name, f"{median * 1000:.1f}", f"{median / medians[WRITE]:.2f}")
    return table
