"""`make chaos`. docs/develop/chaos.md describes the run and its report."""

import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Literal

import cyclopts
import uvloop

from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator import Simulator
from tests.chaos.disasters import run as run_disasters
from tests.chaos.offerings import run as run_offerings
from tests.chaos.opensm import site_on_opensm
from tests.chaos.repairs import run as run_repairs
from tests.chaos.run import run
from tests.chaos.sabotage import BREAKS
from tests.support.offerings import STORAGE
from tests.support.standby import Replicated

SHOWN = 5


def chaos(
    *,
    operations: int = 1000,
    seed: int | None = None,
    seconds: float | None = None,
    racks: int = 6,
    slowdown: float = 1,
    opensm: bool = False,
    disasters: bool = False,
    offerings: bool = False,
    parking: bool = False,
    repairs: bool = False,
    sabotage: Literal[tuple(BREAKS)] | None = None,
):
    """Change tenants while everything fails, and check that they stay apart.

    Parameters
    ----------
    operations
        How many to run. Refused requests do not count.
    seed
        Repeats the choices of an earlier run, though not its timing.
    seconds
        Stop the faults and judge after this long, even with operations or faults still to come. Not for disasters
        or repairs.
    racks
        Fewer make tenants meet more often.
    slowdown
        Stretches deadlines, leases and the pauses between faults, for a slow or busy machine.
    opensm
        Run on real OpenSM, and judge the subnet from the ports' own tables.
    disasters
        Restore the database and fail it over, and recover in each way.
    parking
        Park the free trays. A run with disasters does not.
    repairs
        Fail trays in crowds under automatic repair: a storm for each hundred operations.
    offerings
        Give tenants groups, hosts, storage, QoS and SHARP, and judge who can reach whom.
    sabotage
        Break the product, to see the run fail.
    """
    seed = secrets.randbelow(10**9) if seed is None else seed
    folder, started = Path(tempfile.mkdtemp(prefix="fabricmgr-chaos-")), time.monotonic()
    print(f"Seed {seed}. Logs are in {folder}, and stay there if the run fails.", flush=True)
    site = site_on_opensm(folder, racks) if opensm else Simulator(racks, shared_pkeys=[STORAGE] * offerings)
    options = {"seed": seed, "operations": operations, "slowdown": slowdown}
    options["patch"] = BREAKS[sabotage][0] if sabotage else None
    if seconds:
        if disasters or repairs:
            sys.exit("--seconds does not go with --disasters or --repairs. Ask for fewer --operations.")
        options["limit_s"] = seconds
    with Replicated() if disasters else Cluster(None, durable=False) as cluster, site as sim:
        if disasters:
            report = uvloop.run(run_disasters(sim, cluster, folder, **options))
        elif repairs:
            report = uvloop.run(run_repairs(sim, cluster.url(), folder, cluster=cluster, **options))
        elif offerings:
            report = uvloop.run(run_offerings(sim, cluster.url(), folder, cluster=cluster, **options))
        else:
            report = uvloop.run(run(sim, cluster.url(), folder, cluster=cluster, parking=parking, **options))
    rules = Counter(finding.rule for finding in report.findings)
    for title, counts in {
        "Faults fired": report.faults,
        "Operations": report.ledger.forms,
        "Requests by outcome": report.ledger.outcomes,
        "On the devices": report.counts,
    }.items():
        print(f"\n{title}", *(f"{count:>8,}  {name}" for name, count in sorted(counts.items())), sep="\n")
    for rule, count in rules.items():
        details = [finding.detail for finding in report.findings if finding.rule == rule]
        print(f"\nFAILED, {count} times: {rule}", *details[:SHOWN], sep="\n  ")
    verdict = f"{len(report.findings)} findings" if rules else "no breach, nothing lost or leaked, all converged"
    print(
        f"\nSeed {seed}: {len(report.ledger.operations):,} operations in {time.monotonic() - started:.0f} s, {verdict}."
    )
    if rules:
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    cyclopts.run(chaos)
