import pytest

from fabricmgr.store.cluster import Cluster
from tests.chaos.run import run, slowdown_for_load
from tests.chaos.sabotage import BREAKS

pytestmark = pytest.mark.timeout(900)


@pytest.mark.slow
async def test_a_short_run_meets_every_fault_and_converges(three_racks, tmp_path):
    await three_racks.reset()
    print(f"The logs are in {tmp_path}")
    with Cluster(None, durable=False) as cluster:
        report = await run(
            three_racks, cluster.url(), tmp_path, seed=72, operations=100, cluster=cluster, slowdown=slowdown_for_load()
        )
    assert report.findings == []
    assert report.ledger.outcomes["succeeded"] > len(report.ledger.operations) / 3
    assert report.counts["planted breaches that were read"]
    assert report.ledger.outcomes["reservation ended"]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(BREAKS.keys() - {"never_repair"}))  # which only faults can show
async def test_the_checker_catches_a_broken_product(three_racks, database_url, tmp_path, name):
    await three_racks.reset()
    patch, rules = BREAKS[name]
    plant = name == "say_all_is_well"  # It waits for several readings, so it is not slowed down as well.
    options = {"patch": patch, "plant": plant, "patience_s": 0, "slowdown": slowdown_for_load() if plant else 3}
    report = await run(three_racks, database_url, tmp_path, seed=1, operations=40, **options)
    assert rules <= {finding.rule for finding in report.findings}
