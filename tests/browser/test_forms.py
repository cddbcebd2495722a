"""Every form, through a bad value, a refresh, someone else's change and a double click."""

import re
from itertools import count

import pytest
from playwright.async_api import Error, expect

from tests.browser.driving import settled, sign_in, until_refreshed
from tests.browser.recipes import OTHERWISE, RECIPES
from tests.support.api import eventually, ok
from tests.ui.conftest import visit  # noqa: F401 (a fixture)
from tests.ui.crawling import crawl, route_of, routes
from tests.ui.troubled import trouble

pytestmark = [pytest.mark.browser, pytest.mark.timeout(600)]
JARGON = re.compile("Input should|Value error|Field required|valid integer|ETag|since it was read")
TYPED = """(form) => [...new FormData(form)].filter(([name, value]) =>
    !(value instanceof File) && form.querySelector(`[name="${name}"]:not([type=hidden], .outcome *)`))"""
IDLE = "() => !document.querySelector('.htmx-request:not(#pulse), .preview[inert]')"


@pytest.fixture
async def site(api, sim):
    await trouble(api, sim)
    return api


@pytest.fixture
def meddle(site):
    """Each call is someone else changing blue's GPUs and description, and the site."""
    turns = count(11)

    async def change():
        turn = next(turns)
        ok(await site.patch("/tenants/blue", json={"description": f"Theirs, {turn}"}))
        document = await site.read("/site")
        document["subnets"][0]["pkey_range"] = ["0x100", hex(0x7000 - turn)]
        ok(await site.put("/site", json=document))
        await eventually(lambda: site.items("/subnets"))
        await site.until_state("compute", "ready")
        if not (await site.read("/maintenance"))["paused"]:
            ok(await site.allocate("blue", f"r00-n{turn}"))

    return change


async def idle(page):
    await eventually(lambda: page.evaluate(IDLE))


class Filler:
    def __init__(self, page, recipe, sim):
        self.page, self.recipe, self.sim = page, recipe, sim
        start, _, end = recipe.action.partition("*")
        sent_to = (
            f'[hx-post^="{start}"][hx-post$="{end}"]' if end else f'[hx-post{"^" * ("*" in recipe.action)}="{start}"]'
        )
        self.form = page.locator(f"form{sent_to}:not(.act)")
        self.answer = page.locator("#preview") if recipe.action == "/changes/preview" else self.form

    async def fill(self, values):
        for name, given in values.items():
            value, field = given(self.sim) if callable(given) else given, self.form.locator(f'[name="{name}"]')
            if isinstance(value, list):
                for each in value:
                    await field.and_(self.page.locator(f'[value="{each}"]')).check()
            elif value is True:
                await field.check()
            elif isinstance(value, dict):
                await field.set_input_files(value)
            elif await field.evaluate("(field) => field.tagName") == "SELECT":
                await field.select_option(value)
            else:
                await field.fill(value)

    async def typed(self):
        return await self.form.evaluate(TYPED)

    async def send(self):
        """The form beside the GPUs has no button, and is sent as it is filled in."""
        if self.answer is self.form:
            await self.form.locator("button", has_text=self.recipe.press).first.dblclick()


async def refuses_the_bad_value(filler):
    recipe, form = filler.recipe, filler.form
    if recipe.bad:
        await filler.fill(recipe.good | recipe.bad)
    else:
        for box in await form.get_by_role("checkbox").all():
            await box.set_checked(True)
            await box.set_checked(False)
    typed = await filler.typed()
    await filler.send()
    (name,) = recipe.bad or [next(iter(recipe.good))]
    field = form.locator(f'[name="{name}"]').first
    if recipe.bad or await field.evaluate("(field) => field.validity.valid"):  # else the browser itself says why
        await expect(field).to_have_attribute("aria-invalid", "true")
        await expect(field).to_have_accessible_description(re.compile(r"\w+ \w+"))
        await expect(field).not_to_have_accessible_description(JARGON)
    assert await filler.typed() == typed
    return typed


@pytest.mark.parametrize("name", RECIPES)
async def test_a_form_on_a_bad_day(page, site, sim, meddle, name):
    recipe = RECIPES[name]
    if recipe.prepare:
        await recipe.prepare(site, sim)
    await sign_in(
        page, site, await site.headers_for(recipe.role, "blue" if "tenant" in recipe.role else None, "tester")
    )
    page.on("dialog", lambda dialog: dialog.accept())
    await page.goto(site.url + recipe.page)
    await settled(page)
    filler = Filler(page, recipe, sim)
    if recipe.reveal:
        await page.get_by_role("button", name=recipe.reveal).click()
        await filler.form.wait_for()

    typed = await refuses_the_bad_value(filler)
    await until_refreshed(page)
    assert await filler.typed() == typed
    await page.reload()
    await settled(page)
    assert await filler.typed() == typed

    await filler.fill(dict.fromkeys(recipe.bad, "") | recipe.good)
    typed = await filler.typed()
    await meddle()
    await until_refreshed(page)
    assert await filler.typed() == typed

    async def caused():
        return [each for each in await site.items("/events/history", type=recipe.event) if each["actor"] == "tester"]

    await filler.send()
    if recipe.event is None:
        await expect(page.get_by_text("Check it, then apply it")).to_have_count(1)
        return
    await press_on(filler, caused, meddle)
    await page.wait_for_load_state()
    assert len(await caused()) == 1


async def press_on(filler, caused, meddle):
    """Take whatever way on the page offers until the form has had its effect. Someone else acts before the first."""
    offered = filler.answer.locator("[data-fills], [name=previewed], .confirm button").last
    for turn in range(6):

        async def moved_on():
            return await caused() or ("operations/" not in filler.page.url and await offered.is_enabled(timeout=500))

        await until(moved_on, filler)
        if await caused():
            return
        if turn == 0:
            await meddle()
            await until_refreshed(filler.page)
        await idle(filler.page)
        pressed = await offered.element_handle()
        await pressed.dblclick()

        async def answered(pressed=pressed):
            refused = filler.answer.locator(".refusal")
            return await caused() or await refused.count() or not await pressed.is_visible()

        await until(answered, filler)
    pytest.fail(f"It leads in circles: {await filler.answer.inner_text()}")


async def until(condition, filler):
    async def holds():
        try:
            return await condition()
        except Error:  # The page is on its way to another.
            return False

    try:
        await eventually(holds, timeout_s=30)
    except AssertionError:
        pytest.fail(f"There is no way on: {await filler.page.locator('main').inner_text()}")


async def test_no_form_is_left_out(site, visit):  # noqa: F811
    """A form that sends fields needs a recipe. Filters and plain buttons are tried below as they are found."""
    pages = [
        *(await crawl(await visit(site, "admin"))).values(),
        *(await crawl(await visit(site, "tenant_admin", "blue"))).values(),
    ]
    posted = [(route_of(page.url), form) for page in pages for form in page.forms if form.method == "POST"]
    known = {(route_of(recipe.page), recipe.action) for recipe in RECIPES.values()}
    assert {(page, route_of(form.action)) for page, form in posted if form.fields} <= known
    buttons = {route_of(form.action) for _, form in posted if not form.fields}
    assert routes("POST") - buttons - {action for _, action in known} == OTHERWISE.keys()


async def test_every_filter_marks_a_bad_value_and_keeps_what_is_typed(page, site, meddle, visit):  # noqa: F811
    pages = (await crawl(await visit(site, "admin"))).values()
    paths = {route_of(each.url): each.url for each in reversed(pages) if 'class="filters" action' in each.text}
    assert {"/operations", "/events", "/usage"} <= paths.keys()
    await sign_in(page, site)
    for path in paths.values():
        await page.goto(site.url + path)
        form = page.locator("form.filters")
        names = await form.locator("input:not([type])").evaluate_all("(fields) => fields.map((each) => each.name)")
        for name in {"tenant", "device", "node", "type"}.intersection(names):
            await page.goto(site.url + path)
            await (field := form.locator(f"[name={name}]")).fill("nonesuch")
            await form.get_by_role("button", name="Filter").dblclick()
            await expect(field).to_have_accessible_description(re.compile("nonesuch"))
            await expect(field).to_have_value("nonesuch")
            await expect(page.get_by_text("A filter needs correcting")).to_be_visible()
        field = form.locator("input:not([type=hidden])").first
        half = {None: "half", "number": "7", "date": "2031-01-02"}[await field.get_attribute("type")]
        await field.fill(half)
        await meddle()
        await until_refreshed(page)
        await page.reload()
        await expect(field).to_have_value(half)


async def test_every_button_asks_once_and_acts_once(page, site, visit):  # noqa: F811
    ok(await site.post("/pause", json={"device": "rack01", "reason": "Firmware"}))
    pages = (await crawl(await visit(site, "admin"))).values()
    plain = (
        (each, form)
        for each in reversed(pages)
        for form in reversed(each.forms)
        if form.method == "POST" and not form.fields
    )
    found = {route_of(form.action): (each.url, form.action) for each, form in plain}
    found = {
        route: where
        for route, where in found.items()
        if route != "/sign-out" and route not in {each.action for each in RECIPES.values()} - {"/resume"}
    }
    assert {"/uncordon", "/resume", "/tokens/*/revoke"} <= found.keys()
    await sign_in(page, site)
    asked, sent = [], []
    page.on("dialog", lambda dialog: asked.append(dialog.message) or dialog.accept())
    page.on("request", lambda request: request.method == "POST" and sent.append(route_of(request.url)))
    for url, action in found.values():
        await page.goto(site.url + url)
        await settled(page)
        async with page.expect_response(lambda reply, action=action: reply.url.endswith(action)) as replied:
            await page.locator(f'form[action="{action}"] button').first.dblclick()
        assert (await replied.value).ok
        await page.wait_for_load_state()
    assert sent == list(found) and len(asked) == len(found)
