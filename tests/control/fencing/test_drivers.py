from fabricmgr_adapters.nmxc import NmxController
from tests.support.api import ok, problem


def break_for_one_rack(monkeypatch, sim, name):
    async def method(driver, *arguments):
        if driver._endpoint.address == sim.site["racks"][0]["controller"]:
            raise KeyError("hunter2")
        return await sound(driver, *arguments)

    sound = getattr(NmxController, name)
    monkeypatch.setattr(NmxController, name, method)


async def test_a_drivers_bug_in_a_read_concerns_its_device_alone(api, sim, monkeypatch):
    ok(await api.allocate("blue", "r00-n01"))
    ok(await api.allocate("gold", "r01-n01"))
    break_for_one_rack(monkeypatch, sim, "partitions")
    [finding] = (await api.read("/audit"))["findings"]
    assert (finding["code"], finding["device"], finding["tenants"]) == ("unreadable", "rack00", ["blue"])
    assert "KeyError" in finding["detail"] and "hunter2" not in finding["detail"]


async def test_a_drivers_bug_in_a_write_holds_the_gpus(serve, sim, monkeypatch):
    api = await (await serve(settle_s=600)).set_up(sim.site)
    break_for_one_rack(monkeypatch, sim, "create")
    assert "its driver failed" in problem(await api.allocate("blue", "r00-n01"), 502, "device_failed")["detail"]
    assert await api.states("r00-n01") == ["held"] * 4
