"""A lived-in site: several tenants, a sick rack, a bad GPU, a foreign partition and a rollback."""

import re
from datetime import UTC, datetime, timedelta

from fabricmgr.models.maintenance import RESTORED
from tests.support.api import eventually, gpus, ok

RACKS = 12
TENANTS = {
    "atlas": ("Pre-training, 405B run", ["0:1-18", "1:1-18", "2:1-18", "3:1-10"]),
    "borealis": ("Multimodal research", ["4:1-16", "5:1-16"]),
    "cinder": ("Production inference", ["6:1-8", "7:1-8", "3:11-14"]),
    "drift": ("Reinforcement learning", ["8:1-12", "6:9-14"]),
    "ember": ("Protein folding", ["9:1-9"]),
    "fjord": ("Evaluation", ["7:9-12", "4:17-18"]),
}


def nodes(span):
    """`3:1-2` is r03-n01 and r03-n02."""
    rack, first, last = map(int, span.replace(":", "-").split("-"))
    return [f"r{rack:02}-n{number:02}" for number in range(first, last + 1)]


def period(first_day, last_day):
    """The days are counted from today."""
    start, end = (f"{datetime.now(UTC) + timedelta(days):%F}T08:00Z" for days in (first_day, last_day))
    return {"starts_at": start, "ends_at": end}


async def populate(api, sim):
    """Returns the operation that was rolled back."""
    await api.set_up(sim.site, tenants=())
    await sim.latency(write_s=0.08)
    for name, (description, spans) in TENANTS.items():
        ok(await api.post("/tenants", json={"name": name, "description": description}))
        ok(await api.allocate(name, *(node for span in spans for node in nodes(span))))
    await sim.fault("rack10", "refuse")
    failed = ok(await api.allocate("cinder", *nodes("10:1-4"), *nodes("3:15-16")), 502)["operation"]
    ok(await api.allocate("fjord", "r07-n13:0,1"))
    ok(await api.post("/tokens", json={"name": "scheduler", "role": "tenant", "tenant": "cinder"}))
    ok(await api.post("/reservations", json=gpus(*nodes("11:1-18")) | {"tenant": "ember"} | period(14, 60)))
    ok(await api.post("/maintenance/windows", json={"racks": ["rack06"], "reason": "Switch firmware"} | period(5, 6)))
    ok(await api.post("/tenants", json={"name": "trial"}))
    ok(await api.delete("/tenants/trial"))
    await sim.create_partition("rack07", "vendor_burn_in", nodes("7:17-18"))
    await sim.set_gpu_health("r07-n05", 2, "no_nvlink")
    await sim.down("rack09")
    await api.until_state("rack09", "unavailable")
    await api.until_event("gpu.health")
    await eventually(lambda: api.items("/gpus", state="external"))
    await api.until_nothing_is_held()
    return failed


async def breach(api, sim):
    """One that stays, since a foreign PKey is never altered."""
    await sim.create_pkey("compute", "0x20", ["r06-n01", "r08-n01"], name="storage")
    await api.until_event("breach.foreign_partition")


async def restore(api, sim):
    """Something for each maintenance page to show, and a paused site whose fabric differs."""
    ok(await api.put("/site", json=sim.site | {"require_wipe": True}))
    ok(await api.post("/tenants/borealis/replace", json={"node": "r05-n03", "reason": "Xid 79, ticket 4411"}))
    ok(await api.post("/cordon", json=gpus("r07-n05:2") | {"racks": ["rack11"], "reason": "Coolant leak"}))
    ok(await api.post("/pause", json={"device": "rack02", "reason": "Switch firmware"}))
    ok(await api.post("/pause", json={"reason": RESTORED}))
    await sim.add_gpus("rack08", 1, nodes("8:13-14"))
    await sim.remove_gpus("rack04", 1, nodes("4:1-2"))


AFTER_A_RESTORE = {
    "maintenance": "/maintenance",
    "cordon": "/cordon?gpus=r07-n05:2",
    "pause": "/pause?device=rack03",
    "wiped": "/wiped",
    "repair": "/nodes/r05-n03?from_ufm=1",
    "cordoned-tray": "/racks/rack05#node-r05-n03",
    "recovery": "/recovery",
}


async def advance(page, name):
    """Press on to the preview, on a page that has one."""
    if name == "draft":
        await page.get_by_role("button", name="Discover").click()
        await page.get_by_role("button", name="Preview the changes").click()
        await page.get_by_text("already matches").wait_for()
    elif name in ("replace", "repair", "adoption", "recovery"):
        if name == "recovery":
            await page.get_by_label("borealis", exact=True).check()
            await page.get_by_label("The database's").check()
        await page.get_by_role("button", name=re.compile("Show the plan|Preview")).click()
        await page.locator("[name=previewed]").wait_for()


def pages(failed):
    return {
        "fleet": "/",
        "rack": "/racks/rack07",
        "sick-rack": "/racks/rack09#node-r09-n17",
        "allocate": "/allocate?tenant=atlas&gpus=r03-n[15-18]+r05-n[17-18]",
        "release": "/release?tenant=drift&gpus=r06-n[09-14]",
        "tenants": "/tenants",
        "tenant": "/tenants/cinder",
        "edit": "/tenants/cinder/edit",
        "delete": "/tenants/drift/delete",
        "operations": "/operations",
        "operation": f"/operations/{failed['id']}",
        "events": "/events",
        "audit": "/audit",
        "site": "/site",
        "tokens": "/tokens",
        "access-log": "/access-log",
        "replace": "/tenants/borealis/replace?node=r05-n03",
        "report": "/tenants/fjord/report",
        "usage": "/usage",
        "draft": "/site/draft",
        "doctor": "/doctor",
        "adoption": "/adoption",
        "search": "/search?q=r03",
        "deleted": "/tenants/trial",
        "manage": "/site/manage",
        "imex": "/tenants/cinder/topology/imex",
        "reservations": "/reservations",
        "reservation": "/reservations/1",
        "reserve": "/reservations/new",
        "whole-racks": "/reservations/whole-racks?racks=2",
        "window": "/maintenance/windows/new",
        "incidents": "/incidents",
        "period-report": "/incidents/report?tenant=cinder",
        "repairs": "/repairs",
        "report-tray": "/repairs/report",
    }
