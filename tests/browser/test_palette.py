"""The tenants' hues, as Chromium draws them for each kind of colour blindness."""

import math
from itertools import combinations

import pytest

pytestmark = pytest.mark.browser
LOOKS = [*(f"t{number}" for number in range(8)), "free"]
LEAST_APART = 0.08  # in Oklab, where about 0.02 can just be seen
SWATCHES = """(looks) => document.body.replaceChildren(
    ...looks.map((look) => Object.assign(document.createElement("i"), {className: `swatch ${look}`})))"""
PIXELS = """async (png) => {
    const canvas = new OffscreenCanvas(400, 100).getContext("2d");
    canvas.drawImage(await createImageBitmap(new Blob([new Uint8Array(png)])), 0, 0);
    return [...document.querySelectorAll(".swatch")].map((swatch) => {
        const {x, y} = swatch.getBoundingClientRect();
        swatch.style.color = `oklab(from rgb(${canvas.getImageData(x + 6, y + 6, 1, 1).data.slice(0, 3)}) l a b)`;
        return getComputedStyle(swatch).color.slice(6, -1).split(" ").map(Number);
    });
}"""


async def test_hues_stay_apart_from_each_other_and_from_a_free_gpu(page, serve):
    await page.goto(f"{(await serve(reconcile=False)).url}/sign-in")
    await page.evaluate(SWATCHES, LOOKS)
    devtools, seen, close = await page.context.new_cdp_session(page), set(), []
    for scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=scheme)
        for vision in ("none", "protanopia", "deuteranopia", "tritanopia"):
            await devtools.send("Emulation.setEmulatedVisionDeficiency", {"type": vision})
            png = await page.screenshot(clip={"x": 0, "y": 0, "width": 400, "height": 100})
            colours = dict(zip(LOOKS, await page.evaluate(PIXELS, list(png)), strict=True))
            seen.add(str(colours))
            apart = {pair: math.dist(*map(colours.get, pair)) for pair in combinations(LOOKS, 2)}
            close += [f"{scheme} {vision} {pair}: {gap:.3f}" for pair, gap in apart.items() if gap < LEAST_APART]
    assert len(seen) == 8, "the simulation had no effect"
    assert not close, "\n".join(close)
