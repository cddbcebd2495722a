"""`export`, `diff` and `apply`, judged from the devices."""

import asyncio
import io

import pytest
import yaml

from fabricmgr.client import ApiError, Client
from fabricmgr.client.tenantfile import TenantFile
from fabricmgr.models.tenants import TenantPatch
from tests.support.api import gpus, ok, problem
from tests.support.offerings import assert_clean, members, nvlink, ports_of, with_offerings
from tests.support.repairing import automatic, nodes_of, report, set_site, until_repair
from tests.support.reserving import day, reserve, until_reservation

slow = pytest.mark.slow


@pytest.fixture
def file(tmp_path):
    """Writes a file, from its text or from each tenant's fields, and returns its path."""

    def write(text=None, **tenants):
        if text is None:
            text = yaml.safe_dump(
                {"tenants": [{"name": n, **fields} for n, fields in tenants.items()]}, sort_keys=False
            )
        (tmp_path / "tenants.yaml").write_text(text, "utf-8")
        return tmp_path / "tenants.yaml"

    return write


async def history(api):
    return [each["id"] for each in await api.items("/operations") + await api.items("/events/history", type="tenant")]


async def test_every_field_is_applied_and_exported_and_an_export_changes_nothing(serve, sim, run, aim, file):
    site, _ = with_offerings(sim.site)
    api = await (await serve()).set_up(site, ["gold"])
    aim(api.url)
    blue = {
        "description": " Café: #1 ",
        "labels": {"Team": "no"},
        "pkey_policy": "always",
        "gpu_limit": 144,
        "services": ["storage"],
        "qos": {"mtu_kib": 2},
        "sharp": False,
        "repair": "auto",
        "repair_grace_s": 60,
        "gpus": ["r00-n[01-03]", "r01-n01:0-2"],
        "groups": {"Train": ["r00-n01", "r00-n02:0-1"]},
        "hosts": ["login1"],
    }
    assert blue.keys() >= TenantPatch.model_fields.keys(), "give this test each new field of a tenant"
    path, before = file(blue=blue), await history(api)
    shown = await run("diff", path, status=3)
    assert "create blue" in shown.out and "r00-n[01-03]" in shown.out and "left alone: gold" in shown.err
    assert "into group Train: r00-n01:0-3 r00-n02:0-1\n" in shown.out and "warning: blue: Split trays" in shown.err
    assert (await history(api), await sim.partitions("rack00")) == (before, [])

    await run("apply", path)
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n02"], ["r00-n02", "r00-n03"]]
    assert ports_of(site, "r00-n01", "login1") <= (await members(sim)).keys()
    exported, before = (await run("export")).out, await history(api)
    assert yaml.safe_load(exported)["tenants"] == [{"name": "blue", **blue}, {"name": "gold", "gpus": [], "hosts": []}]
    assert (await run("diff --prune", file(exported))).out == "Nothing differs.\n"
    await run("apply --prune", file(exported))
    await run("apply --prune", file((await run("export --json")).out))
    assert await history(api) == before

    # A field that is left out goes back to its default, and GPUs and hosts stay.
    assert "needs your consent" in (await run("apply", file(BLUE={}), status=1)).err
    await run("apply --yes", file(BLUE={}))
    now = await api.read("/tenants/blue")
    assert (now["gpu_limit"], now["labels"], now["gpu_count"], now["hosts"]) == (None, {}, 15, ["login1"])
    assert not ports_of(site, "r00-n01") & (await members(sim)).keys()
    await assert_clean(api)


async def test_a_swap_releases_first_and_a_failure_is_finished_by_applying_again(cli, api, sim, file):
    ok(await api.set("blue", "r00-n01", "r00-n03"))
    ok(await api.set("gold", "r00-n02", "r00-n04"))
    ok(await api.patch("/tenants/blue", json={"gpu_limit": 8}))
    path = file(blue={"gpu_limit": 12, "gpus": "r00-n[02-03] r01-n01"}, gold={"gpus": "r00-n01,r00-n04"})
    assert "needs your consent" in (await cli("apply", path, status=1)).err
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n03"], ["r00-n02", "r00-n04"]]

    fault = await sim.fault("rack01", "refuse")
    failed = await cli("apply --yes --json", path, status=1)
    assert await fault.fired() == 1 and "Left to do: update blue. Apply the file again" in failed.err
    assert [(each["action"], each["tenant"]) for each in failed.json["done"]] == [
        ("release", "blue"),
        ("update", "gold"),
    ]
    blue = await api.read("/tenants/blue")
    assert blue["gpu_limit"] == 8 and await sim.partitions("rack01") == []

    await api.until_nothing_is_held()
    await cli("apply --yes", path)
    assert await nvlink(sim, "rack00") == [["r00-n01", "r00-n04"], ["r00-n02", "r00-n03"]]
    assert (await api.read("/tenants/blue"))["gpu_limit"] == 12
    changes = await api.items("/events/history", type="tenant.updated")
    assert [each["tenant"] for each in changes] == ["blue"] * 2  # the first limit, and this; none for the failure
    assert (await api.items("/operations", tenant="blue"))[0]["kind"] == "update"
    await cli("diff", path)
    await assert_clean(api)


async def test_nothing_changes_unless_the_whole_file_can_be_applied(cli, api, file):
    ok(await api.set("gold", "r00-n02"))
    ok(await api.post("/cordon", json=gpus("r00-n09") | {"reason": "leak"}))
    before = await history(api)
    start = "tenants:\n- name: green\n  gpus: r00-n01\n- name: blue\n"
    for rest, message in {
        "  gpus:\n  - r00-n03\n  - r00-n99\n": "line 7: The site has no node called r00-n99.",
        "  gpus: r00-n03:4\n": "line 5: r00-n03 lacks a GPU",
        "  gpus: [r00-n03, R00-n03]\n": "line 5: R00-n03 is named twice",
        "  gpus: r00-n01:3\n": "line 5: r00-n01 would go to both green and blue",
        "  gpus: r00-n02\n": "line 5: r00-n02 belongs to gold",
        "  gpus: r00-n03\n  groups: {a: r00-n04}\n": "line 6: r00-n04 is in the group a, but not in `gpus`",
        "  hosts: login1\n": "line 5: The site document has no login1",
        "- name: Green\n": "line 5: green is declared 2 times",
        "  gpus: r00-n09\n": "line 4: r00-n09:0,1,2,3 is cordoned",
        "  gpus: r00-n03\n  gpu_limit: 2\n": "line 4: blue would have 4 GPUs and its limit is 2",
        "  services: storage\n": "line 4: .*storage",
        "  racks: 2\n- name: red\n  racks: 1\n": "line 6: There is no room for a whole rack",
    }.items():
        error = (await cli("apply --yes", file(start + rest), status=1)).error
        assert all(part in error for part in message.split(".*")), error

    for text, message in {
        "": "not a tenant file",
        "tenants: []": "never empties",
        "tenants:\n- name: bl": "may be cut off",
        (await cli("export")).out.partition("  - name: gold")[0]: "is cut off",
    }.items():
        assert message in (await cli("apply --prune --yes", file(text), status=1)).error
    assert await history(api) == before and await api.items("/gpus", state="held") == []


async def test_a_file_that_names_a_replaced_tray_keeps_its_spare(cli, api, sim, file):
    stale = {"repair": "auto", "gpus": "r00-n[01-03]", "groups": {"a": "r00-n[01-02]"}}
    await cli("apply", file(blue=stale))
    ok(await api.post("/tenants/blue/replace", json={"node": "r00-n01", "spare": "r00-n10", "reason": "Xid 79"}))
    ok(await report(api, "r00-n10"))
    spare = (await until_repair(api, "r00-n10", state="retiring"))["spare"]
    ok(await api.post("/uncordon", json=gpus("r00-n01")))  # so that nothing else keeps it from coming back

    before = await history(api)
    assert f"line 4: r00-n01 failed, and blue keeps {spare}" in (await cli("apply --yes", file(blue=stale))).err
    exported = (await cli("export")).out
    assert "r00-n10" not in exported and not (await cli("apply --yes", file(exported))).err
    await cli("apply --yes", file(blue={"repair": "auto", "count": 12}))
    assert "would go to both" in (await cli("apply --yes", file(blue=stale, gold={"gpus": spare}), status=1)).error
    assert await history(api) == before

    await cli("apply --yes", file(blue=stale | {"gpus": "r00-n[01-02]"}))
    assert await nvlink(sim, "rack00") == [sorted(["r00-n02", "r00-n10", spare])]
    await cli("apply --yes", file(blue={"gpus": "r00-n02"}))  # The failed tray goes with its spare.
    assert await nvlink(sim, "rack00") == [["r00-n02"]]


@slow
async def test_counts_and_racks_are_totals_and_give_way_to_names(cli, api, sim, file):
    async def apply(**tenants):
        await cli("apply --yes --prune", file(**tenants))
        await cli("diff --prune", file(**tenants))
        return {each["name"]: each["gpu_count"] for each in await api.items("/tenants")}

    assert await apply(blue={"racks": 2}, gold={"count": 72}) == {"blue": 144, "gold": 72}
    # The site is full, so each gain rests on a release in the same file.
    last = (await nodes_of(api, "gold"))[0]
    wanted = {"red": {"racks": 1}, "green": {"gpus": last}, "blue": {"racks": 1}, "gold": {"count": 64}}
    assert await apply(**wanted) == {"blue": 72, "gold": 64, "green": 4, "red": 72}

    ok(await api.post("/tenants/blue/replace", json={"node": (await nodes_of(api, "blue"))[0], "reason": "Xid 79"}))
    ok(await api.release("red", broken := (await nodes_of(api, "red"))[0]))
    ok(await api.post("/cordon", json=gpus(broken) | {"reason": "leak"}))
    assert "red's racks lack 4 GPUs" in (await cli("diff", file(**wanted))).err
    ok(await api.post("/uncordon", json=gpus(broken)))
    assert await apply(**wanted) == {"blue": 72, "gold": 64, "green": 4, "red": 72}

    await cli("apply", file(blue={}))
    assert len(await api.items("/tenants")) == 4
    assert await apply(blue={"racks": 0}, gold={"count": 0}) == {"blue": 0, "gold": 0}
    assert [await sim.partitions(rack) for rack in ("rack00", "rack01", "rack02")] == [[], [], []]


@slow
async def test_prune_deletes_most_tenants_only_for_a_file_that_is_whole(cli, api, sim, file, monkeypatch):
    await cli("apply", file(**{name: {} for name in "abc"}, gold={"gpus": "r00-n01"}))
    cut = "tenants:\n- name: blue\n"
    assert "delete 4 of the site's 5 tenants" in (await cli("apply --prune --yes", file(cut), status=1)).error

    for answer, status, left in (("n", 1, 5), ("y", 0, 1)):
        terminal = io.StringIO(answer)
        terminal.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", terminal)
        assert "Go on?" in (await cli("apply --prune", file(cut + "# end of tenants\n"), status=status)).err
        assert (len(await api.items("/tenants")), len(await sim.partitions("rack00"))) == (left, status)


@slow
async def test_a_swap_under_require_wipe_takes_one_round_of_wiping(cli, api, sim, file):
    await set_site(api, require_wipe=True, park_idle_trays=True)
    await cli("apply", file(blue={"gpus": "r00-n01"}, gold={"gpus": "r00-n02"}))
    path = file(blue={"gpus": "r00-n02"}, gold={"gpus": "r00-n01"})
    for _ in range(2):
        assert "Wipe r00-n[01-02]" in (await cli("apply --yes", path, status=1)).err
        assert await nodes_of(api, "blue") == await nodes_of(api, "gold") == []
    ok(await api.post("/wiped", json=gpus("r00-n01", "r00-n02")))
    await cli("apply", path)
    assert [await nodes_of(api, each) for each in ("blue", "gold")] == [["r00-n02"], ["r00-n01"]]


@slow
async def test_a_running_reservation_is_not_the_files_to_end_or_to_prolong(cli, api, file):
    ok(await api.set("blue", "r00-n01"))
    for node, at_end in (("r00-n02", "release"), ("r00-n03", "keep")):
        booked = ok(await reserve(api, "blue", None, day(2), node, at_end=at_end))
        await until_reservation(api, booked, state="active")
    assert yaml.safe_load((await cli("export")).out)["tenants"][0]["gpus"] == ["r00-n[01,03]"]
    assert "keeps r00-n03 while reservation 2 runs" in (await cli("diff", file(blue={"gpus": "r00-n01"}))).err
    for count in (4, 12):
        await cli("diff", file(blue={"count": count}))
    assert "belongs to blue" in (await cli("diff", file(blue={"gpus": []}, gold={"gpus": "r00-n02"}), status=1)).err
    assert "ends blue's reservations: 1, 2" in (await cli("diff --prune", file(gold={}), status=3)).err


@slow
async def test_a_plan_is_not_applied_to_a_tenant_that_has_changed_since(cli, api, sim, file):
    await automatic(api, "blue")
    declaration = TenantFile(file(blue={"gpus": "r00-n01"}).read_bytes()).declaration
    viewer = (await api.headers_for("viewer"))["Authorization"].split()[1]
    with Client(api.url, viewer) as reader, Client() as client:
        plan = await asyncio.to_thread(reader.plan_declaration, declaration)
        ok(await api.allocate("blue", "r00-n02"))
        with pytest.raises(ApiError) as caught:
            await asyncio.to_thread(client.apply_plan, plan)
    assert caught.value.code == "stale" and await nodes_of(api, "blue") == ["r00-n02"]

    held = await sim.fault("rack00", "gate_before")
    body = gpus("r00-n01") | {"fields": {"gpu_limit": 4}}
    running = ok(await api.put("/tenants/blue/gpus", json=body, headers={"Prefer": "respond-async"}), 202)
    await held.wait_held()
    problem(await api.patch("/tenants/blue", json={"gpu_limit": 8}), 409, "tenant_busy")
    await held.release()
    await api.until_operation(running, "succeeded")
    assert (await api.read("/tenants/blue"))["gpu_limit"] == 4
