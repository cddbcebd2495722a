from pathlib import Path

import pytest

from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator.fabric import CLOSED
from tests.chaos.opensm import site_on_opensm
from tests.chaos.run import run
from tests.chaos.sabotage import leave_ports_behind

pytestmark = [pytest.mark.fabric, pytest.mark.timeout(900)]


async def test_a_short_run_on_real_opensm_keeps_the_tables_right(tmp_path):
    print(f"The logs are in {tmp_path}")
    with Cluster(None, durable=False) as cluster, site_on_opensm(tmp_path, racks=3) as sim:
        report = await run(sim, cluster.url(), tmp_path, seed=10, operations=100, cluster=cluster, slowdown=3)
        partitions = Path((await sim.fabric())["partitions_file"]).read_text()
    assert report.findings == []
    assert report.ledger.outcomes["succeeded"] > len(report.ledger.operations) / 3
    assert CLOSED in partitions


async def test_the_tables_give_away_a_product_that_leaves_ports_behind(database_url, tmp_path):
    with site_on_opensm(tmp_path, racks=3) as sim:
        report = await run(
            sim, database_url, tmp_path, seed=1, operations=40, patch=leave_ports_behind, patience_s=0, slowdown=3
        )
    assert {"key left behind", "tables differ"} <= {finding.rule for finding in report.findings}
