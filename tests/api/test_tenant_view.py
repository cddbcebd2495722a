"""A tenant's token shows that tenant and nothing of any other."""

from tests.support.api import ok, problem


async def test_a_tenant_sees_only_itself(api, sim):
    mine = ok(await api.set("blue", "r00-n01", "r01-n01"))
    theirs = ok(await api.set("gold", "r00-n02", "r02-n02"))
    await sim.fault("compute", "refuse", count=None)
    problem(await api.allocate("blue", "r00-n03"), 502, "device_failed")
    await sim.add_ports("compute", "0x101", ["r00-n01"])  # a breach that concerns both
    await api.until_event("breach", tenant="blue")
    blue = await api.headers_for("tenant", "blue")

    for path, field in (
        ("/tenants", "name"),
        ("/gpus", "tenant"),
        ("/operations", "tenant"),
        ("/events/history", "tenant"),
    ):
        reply = await api.get(path, headers=blue)
        assert {each[field] for each in ok(reply)["items"]} == {"blue"}
        assert "gold" not in reply.text and "n02" not in reply.text
    for path in ("/gpus?tenant=gold", "/gpus?state=free", "/operations?tenant=gold", "/events/history?tenant=gold"):
        assert ok(await api.get(path, headers=blue))["items"] == []

    audit = await api.get("/audit", headers=blue)
    assert ok(audit)["verdict"] == "breached"
    assert "gold" not in audit.text and "rack02" not in audit.text
    assert not any(guid in audit.text for (guid,) in sim.site["racks"][0]["nodes"][1]["hcas"])

    ok(await api.get(f"/operations/{mine['id']}", headers=blue))
    problem(await api.get(f"/operations/{theirs['id']}", headers=blue), 404, "not_found")
    for path in ("/tenants/{}", "/audit?tenant={}"):
        real, imagined = [await api.get(path.format(name), headers=blue) for name in ("gold", "teal")]
        assert problem(real, 404, "not_found") == imagined.json()
