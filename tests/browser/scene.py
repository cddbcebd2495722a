"""A lived-in site: several tenants, a sick rack, a bad GPU, a foreign partition and a rollback."""

from tests.support.api import eventually, ok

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
        "search": "/search?q=r03",
    }
