"""Measure the fleet page of a large, busy site: `python -m tests.browser.weigh RACKS [PICTURE]`."""

import argparse
import asyncio
import resource
import statistics

from tests.browser.driving import chromium, sign_in
from tests.browser.screenshots import serving, take
from tests.support.api import ADMIN_TOKEN, eventually, ok
from tests.ui.visitor import Visitor, held, regions

TENANTS = 50


async def main(racks, picture):
    async with serving(racks, resync_s=600, lease_ttl_s=120) as (api, sim), Visitor(api.url) as visitor:
        api.timeout = 600
        ok(await api.put("/site", json=sim.site))
        await visitor.sign_in(ADMIN_TOKEN)

        async def isolated():
            await asyncio.sleep(2)
            return "Isolated" in await visitor.page("/audit")

        await eventually(isolated, timeout_s=600)
        for number in range(TENANTS):
            ok(await api.post("/tenants", json={"name": f"team-{number:02}"}))
            count = 4 * (1 + racks * (1 + number * 7 % 10) // 20)
            ok(await api.post(f"/tenants/team-{number:02}/allocate", json={"count": count, "segment": 1}))

        whole = [await visitor.get("/") for _ in range(5)]
        page, ms = whole[-1], statistics.median(each.elapsed.total_seconds() for each in whole) * 1000
        print(f"{racks} racks: {len(page.content) / 1000:.0f} KB in {len(regions(page.text))} regions, {ms:.0f} ms")
        ok(await api.post("/tenants/team-00/allocate", json={"count": 8}))
        update = await visitor.get("/", headers=held(page.text))
        print(f"after an allocation: {len(update.content) / 1000:.0f} KB in {sorted(regions(update.text))}")
        if picture:
            async with chromium() as browser:
                await sign_in(tab := await browser.new_page(), api)
                await take(tab, api.url, picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("racks", type=int)
    parser.add_argument("picture", nargs="?")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(main(**vars(parser.parse_args())))
