"""`python -m benchmarks.opensm [CAPTURE]`: the agent and the OpenSM driver against the tools that they replace."""

import asyncio
import os
import signal
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import cyclopts
import uvloop

from benchmarks.fleet import Fleet, progress, timed
from benchmarks.measures import medians, ratio
from fabricmgr.domain.devices import Credentials, Endpoint
from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.opensm import OpenSm
from fabricmgr_adapters.simulator import Simulator
from fabricmgr_adapters.simulator.fabric import sample_capture
from tests.support.api import ok

REST_S = 0.5  # between samples, so that none starts during the sweep of the one before
UNUSED_PKEY = 0x7000


def bench(capture: Path | None = None, *, rounds: int = 21):
    """Measure the real server, agent and OpenSM on ibsim. The exit status is 1 if a target is missed.

    Parameters
    ----------
    capture
        The output of ibnetdiscover for a fabric of two racks or more. By default, eight generated racks.
    rounds
        How many samples of each kind to take.
    """
    with Cluster(None) as cluster, tempfile.TemporaryDirectory() as folder:
        if capture is None:
            capture = Path(folder, "eight-racks.ibnetdiscover")
            capture.write_text(sample_capture(8, 18).text())
        rows = uvloop.run(_measure(cluster, capture, rounds))
    for row in rows:
        print(f"{row.measure}: {row.result}; {row.target}: {'met' if row.met else 'missed'}")
    sys.exit(not all(row.met for row in rows))


async def _measure(cluster, capture, rounds):
    async with AsyncExitStack() as stack:
        sim = await stack.enter_async_context(Simulator(fabric=capture))
        fabric = await sim.fabric()
        rows = await reading(sim, fabric, rounds)
        fleet = Fleet(len(sim.site["racks"]), sim, cluster.url(), {"agent_token": sim.token}, stack)
        await fleet.start()
        ok(await fleet.api.put("/site", json=sim.site))
        await fleet.ready()
        return [*rows, await allocation(fleet, fabric, rounds)]


async def reading(sim, fabric, rounds):
    """Every host's table through the agent's API, against one run of ibnetdiscover, which reads no table.

    The agent remembers its routes for ten seconds, so the second row adds a fresh walk of the fabric to each reading.
    """
    progress.print("Measuring readings")
    agent = OpenSm(Endpoint(sim.site["subnets"][0]["url"], Credentials(agent_token=sim.token)))
    async with AsyncExitStack() as stack:
        stack.push_async_callback(agent.close)
        ports = len((await agent.survey()).ports)

        async def read(*, walk):
            await asyncio.sleep(1.1 if walk else 0)  # A survey walks again after a second.
            started = time.perf_counter()
            if walk:
                await agent.survey()
            assert len((await agent.tables()).tables) == ports
            return time.perf_counter() - started

        async def discover():
            started = time.perf_counter()
            assert b"Switch" in await _run(fabric, "ibnetdiscover")
            return time.perf_counter() - started

        known_s, fresh_s, base_s = await medians(rounds, partial(read, walk=False), partial(read, walk=True), discover)
    return [
        ratio(f"Reading all {ports} ports against ibnetdiscover", known_s, base_s, 3),
        ratio("The same, with the routes found afresh", fresh_s, base_s, 3),
    ]


async def allocation(fleet, fabric, rounds):
    """A tray in each of two racks, timed from an HTTP client, NVLink partitions included.

    By hand is: add one line to the file, send SIGHUP, and run smpquery on just one of the ports until it shows the key.
    """
    progress.print("Measuring allocations")
    tenant = await fleet.new_tenant()
    whole = [
        [node for node in rack["nodes"] if node.get("hcas") and all(node["hcas"])] for rack in fleet.sim.site["racks"]
    ]
    first, second = [nodes for nodes in whole if len(nodes) > 1][:2]
    ports = [guid for node in (first[1], second[1]) for gpu in node["hcas"] for guid in gpu]
    file, pid = Path(fabric["partitions_file"]), int(Path(fabric["pid_file"]).read_text())

    async def ours():
        await asyncio.sleep(REST_S)
        took_s = await timed(fleet.api.allocate(tenant, first[0]["name"], second[0]["name"]))
        ok(await fleet.api.set(tenant))
        return took_s

    async def edit(text, *, member):
        draft = file.with_suffix(".draft")
        draft.write_text(text)
        draft.replace(file)
        os.kill(pid, signal.SIGHUP)
        key = f"{0x8000 | UNUSED_PKEY:#x}".encode()
        while (key in await _run(fabric, "smpquery", "pkeys", str(fabric["lids"][ports[-1]]))) != member:
            pass

    async def by_hand():
        await asyncio.sleep(REST_S)
        started, before = time.perf_counter(), file.read_text()
        await edit(f"{before}by_hand={UNUSED_PKEY:#x},indx0,ipoib,defmember=full : {', '.join(ports)} ;\n", member=True)
        took_s = time.perf_counter() - started
        await edit(before, member=False)
        return took_s

    return ratio(
        "Two-rack allocation against editing and reloading by hand", *await medians(rounds, ours, by_hand), 1.25
    )


async def _run(fabric, program, *arguments):
    path = Path(fabric["smpquery"]).with_name(program)
    process = await asyncio.create_subprocess_exec(
        path, *arguments, cwd=fabric["folder"], env=fabric["environment"], stdout=asyncio.subprocess.PIPE
    )
    return (await process.communicate())[0]


if __name__ == "__main__":
    cyclopts.run(bench)
