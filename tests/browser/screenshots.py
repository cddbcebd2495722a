"""Retake the pictures in docs/images. `--all FOLDER` takes every page, wide and narrow, light and dark, for review."""

import argparse
import asyncio
import itertools
from contextlib import asynccontextmanager
from pathlib import Path

from fabricmgr import logs, server
from fabricmgr.settings import Settings
from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator import Simulator
from tests.browser import scene
from tests.browser.driving import chromium, settled, sign_in
from tests.support.api import ADMIN_TOKEN, QUICK, Api

IMAGES = Path(__file__).parents[2] / "docs" / "images"
IN_THE_DOCS = {"fleet": "light", "allocate": "light", "tenant": "light", "operation": "dark"}


@asynccontextmanager
async def serving(racks, **settings):
    with Cluster(None, durable=False) as cluster, Simulator(racks=racks) as sim:
        settings = Settings(admin_token=ADMIN_TOKEN, ufm_token=sim.token, log_level="error", **settings)
        logs.configure(settings)
        async with server.started(settings, cluster.url(), server.Service(port=0)) as (_, url), Api(url) as api:
            yield api, sim


async def take(page, url, file, width=1440, scheme="light", *, whole=False):
    await page.set_viewport_size({"width": width, "height": 940 if width > 600 else 844})
    await page.emulate_media(color_scheme=scheme)
    await page.goto(url)
    await settled(page)
    await page.screenshot(path=file, full_page=whole)


async def review(page, url, folder, paths):
    for name, path in paths.items():
        await page.goto(url + path)
        await settled(page)
        await scene.advance(page, name)
        for width, scheme in itertools.product((1440, 390), ("light", "dark")):
            await page.set_viewport_size({"width": width, "height": 700})
            await page.emulate_media(color_scheme=scheme)
            await page.screenshot(path=folder / f"{name}-{width}-{scheme}.png", full_page=True)


async def main(folder):
    async with serving(scene.RACKS, **QUICK | {"backoff_max_s": 20}) as (api, sim), chromium() as browser:
        page = await browser.new_page()
        await sign_in(page, api)
        if folder:
            await review(page, api.url, folder, {"welcome": "/", "sign-in": "/sign-in"})
        paths = scene.pages(await scene.populate(api, sim))
        for name, scheme in IN_THE_DOCS.items():
            await take(page, api.url + paths[name], IMAGES / f"{name}.png", scheme=scheme, whole=name == "fleet")
        if folder:
            await scene.breach(api, sim)
            await review(page, api.url, folder, paths)
        await scene.restore(api, sim)
        await take(page, f"{api.url}/maintenance", IMAGES / "maintenance.png")
        if folder:
            await review(page, api.url, folder, scene.AFTER_A_RESTORE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    asyncio.run(main(parser.parse_args().all))
