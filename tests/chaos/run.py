"""One run: clients and faults together, then quiet, then the verdict."""

import asyncio
import json
import math
import os
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass

from tests.chaos import checker
from tests.chaos.accesses import Answers
from tests.chaos.booker import Booker
from tests.chaos.clients import Client
from tests.chaos.ledger import Finding, Ledger
from tests.chaos.nemesis import Nemesis
from tests.chaos.opensm import OpenSmNemesis
from tests.chaos.site_changes import Operator, for_clients
from tests.chaos.statements import Listener
from tests.chaos.tables import TableWatcher
from tests.chaos.truth import Truth
from tests.chaos.upkeep import Planner
from tests.support import fabric
from tests.support.api import Api
from tests.support.black_hole import BlackHole
from tests.support.processes import Process

TIMINGS = {
    "device_timeout_s": 2,
    "settle_s": 1,
    "lease_ttl_s": 2,
    "resync_s": 5,
    "ufm_poll_s": 0.3,
    "backoff_max_s": 0.5,
    "heartbeat_s": 1,
    "warmup_s": 1,
    "steady_s": 3,
}
CLIENTS = 10
STALL_S = 90
PROGRESS_EVERY_S = 30


def slowdown_for_load():
    """How far to stretch a test's deadlines, so that they do not run out merely because the machine is busy."""
    return min(max(os.getloadavg()[0] / os.cpu_count() / 2, 1), 3)


class Balancer:
    """Sends new requests to the replicas that are well. Those already sent stay where they are."""

    def __init__(self, replicas):
        self.replicas = replicas
        self._well = list(replicas)

    def pick(self):
        return random.choice(self._well).url

    @contextmanager
    def without(self, replica):
        self._well.remove(replica)
        yield replica
        self._well.append(replica)


@dataclass
class Report:
    findings: list
    ledger: Ledger
    faults: Counter
    counts: Counter


async def run(
    sim,
    database_url,
    folder,
    *,
    seed,
    operations,
    cluster=None,
    patch=None,
    plant=True,
    parking=False,
    patience_s=30,
    slowdown=1,
    limit_s=math.inf,
):
    """Goes on until there have been that many operations and every fault has fired. With no `cluster`, none does.

    With `plant`, it also goes on until a lasting breach has been planted and read.
    """
    ledger, writes, stop = Ledger(), {}, asyncio.Event()
    answers = Answers()
    timings = {name: seconds * slowdown for name, seconds in TIMINGS.items()}
    settings = timings | {"ufm_token": sim.token, "agent_token": sim.token}
    watcher = TableWatcher(sim, ledger) if sim.site["subnets"][0]["url"].startswith("opensm+") else None
    async with AsyncExitStack() as stack:
        proxy = await stack.enter_async_context(BlackHole(database_url))
        settings["database_url"] = proxy.url()
        replicas = [Process("serve", patch=patch, log=folder / f"replica-{name}.log", **settings) for name in "ab"]
        for replica in replicas:
            await stack.enter_async_context(replica)
        async with Api(replicas[0].url) as api:
            await api.set_up(sim.site | {"park_idle_trays": parking}, tenants=())
        balancer = Balancer(replicas)
        scene = seed, sim, cluster, balancer, timings
        nemesis = OpenSmNemesis(*scene, watcher) if watcher else Nemesis(*scene, proxy)
        stack.callback(keep_evidence, folder, nemesis, writes)
        helpers = sim, ledger, await stack.enter_async_context(Api(replicas[0].url)), balancer
        operator, listener = Operator(*helpers), Listener(*helpers, timings)
        if not watcher:  # Real OpenSM can swap no tray, and keeps no writes to hold statements against.
            nemesis.add_deck(3, operator.deck())
            nemesis.add_deck(5, Planner(sim, helpers[2], balancer).deck())
            nemesis.add_deck(3, {"edit: stranger beside the steady tenant": listener.intrude})
            await listener.settle_in()

        async with asyncio.TaskGroup() as tasks:
            if not watcher:
                tasks.create_task(listener.run(stop, plant=plant))
            for number in range(CLIENTS + 1):
                http = await stack.enter_async_context(Api(replicas[0].url))
                http.event_hooks["response"].append(answers.note)
                rng = random.Random(f"{seed}/{number}")
                kind = Client if number < CLIENTS else Booker
                tasks.create_task(kind(f"t{number}", rng, for_clients(sim.site), http, balancer, ledger).run(stop))
            if cluster:
                tasks.create_task(nemesis.run(stop))
            if watcher:
                tasks.create_task(watcher.run(stop, await stack.enter_async_context(Api(replicas[0].url)), balancer))

            def awaited():
                unseen = ["a look at the ports' tables"] if watcher and not watcher.has_seen_enough else []
                unreserved = [] if ledger.outcomes["reservation ended"] else ["a reservation from start to end"]
                return unseen + (nemesis.unfired() + unreserved if cluster else [])

            await until_enough(sim, ledger, writes, operations, awaited, limit_s)
            stop.set()

        api = await stack.enter_async_context(Api(replicas[0].url))
        findings = await at_rest(api, sim, ledger, watcher, patience_s * slowdown)
        await collect(sim, writes)
        # Judging a long run takes many seconds, in which this loop must go on passing the replicas' queries along.
        replay = checker.Replay(sim.site, ledger, timings["settle_s"])
        await asyncio.to_thread(replay.play, writes.values(), await sim.violations())
        if not findings and replay.fences() != await fabric.fences(sim):
            findings.append(Finding("checker astray", "its replay of the writes does not end as the devices do"))
        if not watcher:
            truth = await asyncio.to_thread(Truth, sim.site, replay.stays, ledger, listener, timings)
            await truth.judge(api, nemesis.diary)
            findings += truth.findings + operator.findings(nemesis.diary)
            replay.counts += truth.counts
        findings += await checker.forgotten(api, ledger)
        findings += await answers.misrecorded(replicas, nemesis.diary)
        findings += logged(replicas)
        if watcher:
            findings += watcher.findings
            replay.counts += watcher.counts
        return Report(replay.findings + ledger.findings + findings, ledger, nemesis.fired, replay.counts)


async def until_enough(sim, ledger, writes, operations, awaited, limit_s):
    """Wait for that many operations and for all that `awaited()` names, or else until the time limit.

    Two in five must have succeeded, since undoing everything would keep tenants apart too.
    """
    began = progress_at = told_at = time.monotonic()
    succeeded = 0
    while len(ledger.operations) < operations or succeeded < 0.4 * len(ledger.operations) or awaited():
        await asyncio.sleep(0.5)
        await collect(sim, writes)
        now = time.monotonic()
        if ledger.outcomes["succeeded"] > succeeded:
            succeeded, progress_at = ledger.outcomes["succeeded"], now
        assert now < progress_at + STALL_S, f"no operation has succeeded for {STALL_S} s"
        if now > min(told_at + PROGRESS_EVERY_S, began + limit_s):
            told_at, lacking = now, f". Yet to come: {'; '.join(awaited())}" if awaited() else ""
            print(f"{now - began:.0f} s, {len(ledger.operations):,} operations{lacking}", flush=True)
        if now > began + limit_s:
            return


def logged(replicas):
    """The tracebacks in the replicas' logs."""
    return [
        Finding("exception logged", f"{replica.log.name}: {line['event']}: {line['exception'][-400:]}")
        for replica in replicas
        for line in replica.lines()
        if "exception" in line
    ]


async def collect(sim, writes):
    """The simulator keeps only so many, and one that is pending will still change."""
    since = min((seq - 1 for seq, write in writes.items() if write["outcome"] == "pending"), default=max(writes or [0]))
    writes.update({write["seq"]: write for write in await sim.writes(since=since, outside=True)})


async def at_rest(api, sim, ledger, watcher, patience_s):
    deadline = time.monotonic() + patience_s
    while (found := await checker.leftovers(api, sim, ledger, watcher)) and time.monotonic() < deadline:
        await asyncio.sleep(0.3)
    return found


def keep_evidence(folder, nemesis, writes):
    for name, entries in (("faults", nemesis.diary), ("writes", writes.values())):
        (folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
