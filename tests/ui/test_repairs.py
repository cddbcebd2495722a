import pytest

from tests.support.api import ok
from tests.support.repairing import set_site, until_health, until_repair
from tests.ui.visitor import filled, words


@pytest.mark.slow
async def test_from_a_report_to_a_resumed_repair(api, visit):
    await set_site(api, spare_trays=1, repairs_per_hour=0)
    ok(await api.patch("/tenants/blue", json={"qos": {"mtu_kib": 2}}))
    ok(await api.allocate("blue", "r00-n01"))
    operator, lead = await visit(api, "operator"), await visit(api, "tenant_admin", "blue")
    await operator.submit("/tenants/blue", **filled(await operator.page("/tenants/blue/edit")) | {"repair": "auto"})
    blue = await api.read("/tenants/blue")
    assert (blue["repair"], blue["qos"]) == ("auto", {"mtu_kib": 2}), "a field that the form lacks must stay"

    assert "no tray called r00-n02" in words((await lead.submit("/repairs/report", node="r00-n02", reason="x")).text)
    await lead.submit("/repairs/report", node="r00-n01", reason="<b>Xid</b>")
    await until_repair(api, "r00-n01", waiting_code="halted")
    assert "Automatic repairs have stopped" in words(await operator.page("/"))
    shown, told = await operator.page("/repairs"), words(await lead.page("/repairs"))
    assert "&lt;b&gt;Xid" in shown and "3 of 3 trays, in 3 racks" in words(shown)
    assert "r00-n01 has failed, and waits to be replaced" in told and "stopped" not in told

    await set_site(api, repairs_per_hour=1)
    await operator.submit("/repairs/resume")
    await until_repair(api, "r00-n01", state="retiring")
    assert "r00-n18 has joined" in words(await lead.page("/repairs"))
    await operator.submit("/repairs/withdraw", node="r00-n01", source="tenant")
    await until_health(api, "r00-n01", healthy=True)

    token = (await api.headers_for("monitor"))["Authorization"].split()[1]
    assert (await (await visit(api)).post("/sign-in", data={"token": token})).status_code == 403
