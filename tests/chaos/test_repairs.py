import pytest

from fabricmgr.domain import repairs as rules
from fabricmgr.store.cluster import Cluster
from tests.chaos.repairs import run
from tests.chaos.run import slowdown_for_load

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def ignore_the_limit():
    def check(now):
        if now.policy == "manual":
            raise rules.MustWait("manual", rules.MANUAL)

    rules.check_spare_may_join = check


async def test_no_storm_takes_more_than_the_hourly_limit_or_repairs_twice(three_racks, tmp_path):
    await three_racks.reset()
    print(f"The logs are in {tmp_path}")
    with Cluster(None, durable=False) as cluster:
        report = await run(
            three_racks, cluster.url(), tmp_path, seed=72, operations=200, cluster=cluster, slowdown=slowdown_for_load()
        )
    assert report.findings == []
    assert report.counts["trays taken"] and len(report.faults) > 10


async def test_the_checker_catches_repairs_that_ignore_the_limit(three_racks, database_url, tmp_path):
    await three_racks.reset()
    report = await run(three_racks, database_url, tmp_path, seed=1, operations=100, patch=ignore_the_limit, slowdown=3)
    assert "too many trays taken" in {finding.rule for finding in report.findings}
