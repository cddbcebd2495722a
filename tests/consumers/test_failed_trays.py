"""Schedulers hear of a failed tray, and of its spare, with no person between."""

import asyncio
import re
from functools import partial

import pytest

from tests.consumers.programs import SUITES, Slurm, kube_apiserver
from tests.support.api import ok, until_passes
from tests.support.command import finished, running
from tests.support.repairing import automatic, report, until_repair

pytestmark = pytest.mark.consumers

TRAYS = [f"r00-n{number:02}" for number in range(1, 19)]
OURS = "fabricmgr: the tray has failed"


async def until(read, expected):
    async def reached():
        assert await asyncio.to_thread(read) == expected

    await until_passes(reached)


def drains(scontrol):
    return dict(re.findall(r"NodeName=(\S+) .*State=\S*DRAIN.* Reason=(.*?) \[", scontrol("show nodes --oneliner")))


@pytest.mark.parametrize("suite", SUITES)
async def test_slurm_drains_it_and_leaves_an_administrators_drain_alone(api, suite, tmp_path):
    slurm = Slurm(suite, tmp_path)
    token = ok(await api.post("/tokens", json={"name": "slurm", "role": "tenant", "tenant": "blue"}))["token"]
    ok(await api.allocate("blue", *TRAYS[:4]))
    blocks = await api.get("/tenants/blue/topology", params={"format": "slurm-block"})
    slurm.load(TRAYS, "topology.conf", blocks.text, state="UNKNOWN")
    line = ["topology", "blue", "--format", "slurm-block", "--output", tmp_path / "topology.conf", "--drain"]

    with slurm.running() as (scontrol, environment):
        drained = partial(drains, scontrol)
        scontrol("update NodeName=r00-n02 State=DRAIN Reason=firmware")
        for node in TRAYS[:3]:
            ok(await report(api, node))
        assert await finished(api, *line, token=token, environment=environment) == (0, "")
        assert drained() == {"r00-n01": OURS, "r00-n02": "firmware", "r00-n03": OURS}
        scontrol("update NodeName=r00-n03 State=DRAIN Reason='wait for the ticket'")
        theirs = {"r00-n02": "firmware", "r00-n03": "wait for the ticket"}

        watch = "--watch", "--interval", "0.1", "--on-change", "scontrol reconfigure"
        async with running(api, *line, *watch, token=token, environment=environment):
            for node in reversed(TRAYS[:3]):
                ok(await report(api, node, healthy=True))
            await until(drained, theirs)

            await automatic(api, "blue", grace_s=0)
            ok(await report(api, "r00-n04"))
            spare = (await until_repair(api, "r00-n04", state="done"))["spare"]
            await until(lambda: re.findall(r"Nodes=(\S+)", scontrol("show topology")), [f"r00-n[01-03,{spare[-2:]}]"])
            await until(drained, theirs | {"r00-n04": OURS})

        ok(await report(api, "r00-n04", healthy=True))
        assert await finished(api, *line, token=token, environment=environment) == (0, "")
        assert drained() == theirs | {"r00-n04": OURS}  # It is well, but no longer the tenant's.


async def test_a_drain_that_slurm_drops_at_a_reconfigure_is_made_again(api, tmp_path):
    slurm = Slurm(SUITES[-1], tmp_path)
    ok(await api.allocate("blue", TRAYS[0]))
    ok(await report(api, TRAYS[0]))
    slurm.load(TRAYS[:1], "topology.conf", f"BlockName=rack00 Nodes={TRAYS[0]}\nBlockSizes=1\n", state="IDLE")
    line = ["topology", "blue", "--format", "slurm-block", "--output", tmp_path / "topology.conf", "--drain"]
    with slurm.running() as (scontrol, environment):
        scontrol(f"update NodeName={TRAYS[0]} State=DRAIN Reason='{OURS}'")
        scontrol("reconfigure")
        await until(partial(drains, scontrol), {})
        assert OURS in scontrol("show nodes")
        assert await finished(api, *line, environment=environment) == (0, "")
        assert drains(scontrol) == {TRAYS[0]: OURS}


async def test_kubernetes_taints_it_and_keeps_every_other_taint(api, sim, tmp_path):
    ours = {"key": "fabricmgr/failed", "value": "blue", "effect": "NoSchedule"}
    theirs = {"key": "firmware", "effect": "NoSchedule"}
    first, second = (f"{name}.example.net" for name in TRAYS[:2])
    ok(await api.allocate("blue", *TRAYS[:2]))

    def taints():
        return {
            name: node["spec"]["taints"] for name, node in cluster.items("nodes").items() if node["spec"].get("taints")
        }

    def labelled():
        return [name.partition(".")[0] for name in cluster.items("nodes -l fabricmgr/tenant=blue")]

    with kube_apiserver(tmp_path) as cluster:
        cluster.add_nodes(f"{name}.example.net" for name in TRAYS)
        cluster.kubectl(f"taint node {first} firmware:NoSchedule")
        sync, environment = ["kubernetes", "sync", "blue"], cluster.environment
        ok(await report(api, TRAYS[0]))
        async with running(api, *sync, "--once", environment=environment) as unasked:
            assert b"Add --taint" in (await unasked.communicate())[1]
        assert taints() == {first: [theirs]}

        async with running(api, *sync, "--taint", "--interval", "0.1", environment=environment):
            await until(taints, {first: [theirs, ours]})
            ok(await report(api, TRAYS[0], healthy=True))
            await until(taints, {first: [theirs]})

            await automatic(api, "blue")
            await sim.set_gpu_health(TRAYS[1], 0, "no_nvlink")
            spare = (await until_repair(api, TRAYS[1], state="retiring"))["spare"]
            await until(labelled, [*TRAYS[:2], spare])
            assert taints() == {first: [theirs], second: [ours]}
            ok(await api.release("blue", TRAYS[1]))
            await until(labelled, [TRAYS[0], spare])
            assert taints() == {first: [theirs], second: [ours]}

        assert (await finished(api, "kubernetes", "clean", "blue", environment=environment))[0] == 0
        assert (taints(), labelled()) == ({first: [theirs]}, [])
