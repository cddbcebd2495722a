"""How soon a spare is there when a GPU fails and nobody is awake."""

import itertools
import time
from datetime import datetime

from benchmarks.fleet import SPARE_TRAYS, node, timed
from benchmarks.measures import at_most, medians
from tests.support.api import ok
from tests.support.repairing import automatic, until_health, until_repair


async def repair(lab):
    """From telling the simulator to fail a GPU to the end of the operation that has read the spare back in the tenant's
    NVLink partition and PKey, against the answer to `replace`. Devices answer at once, since a replacement makes twice
    the writes. Each sample takes the next rack.
    """
    fleet = await lab.fleet(lab.sizes[-1])
    api, tenant, racks = fleet.api, await fleet.new_tenant(), itertools.cycle(range(1, fleet.racks))
    await automatic(api, tenant)
    await fleet.query("UPDATE site SET repairs_per_hour = 1000")

    def sampler(swap):
        async def sample():
            tray = node(next(racks), SPARE_TRAYS[0])
            ok(await api.set(tenant, node(0, SPARE_TRAYS[0]), tray))
            took_s = await swap(tray)
            ok(await api.set(tenant))
            await fleet.sim.set_gpu_health(tray, 0, "healthy")
            await until_health(api, tray, healthy=True)
            ok(await api.post("/uncordon", json={"gpus": [{"node": tray}]}))
            return took_s

        return sample

    async def unattended(tray):
        failed_at = time.time()
        await fleet.sim.set_gpu_health(tray, 0, "no_nvlink")
        await until_repair(api, tray, state="retiring")
        operation = (await api.read("/operations", tenant=tenant, limit=1))["items"][0]
        assert sorted((step["kind"], step["state"]) for step in operation["steps"]) == [
            ("rack", "done"),
            ("subnet", "done"),
        ]
        return datetime.fromisoformat(operation["ended_at"]).timestamp() - failed_at

    async def by_hand(tray):
        return await timed(api.post(f"/tenants/{tenant}/replace", json={"node": tray}))

    took_s, base_s = await medians(lab.scaled(20, 5), sampler(unattended), sampler(by_hand))
    note = f"({took_s * 1000:,.0f} against {base_s * 1000:,.0f} ms)"
    yield at_most(
        f"A failed GPU to its spare's read-back, less a replacement, among {fleet}", took_s - base_s, 1, " s", note
    )
