import pytest

from tests.chaos import disasters
from tests.support.standby import Replicated


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_a_short_run_recovers_from_restores_and_failovers(three_racks, tmp_path):
    struck = [("caught up", None), ("behind", "fabric"), ("restore", "database"), ("behind", "force")]
    await three_racks.reset()
    print(f"The logs are in {tmp_path}")
    with Replicated() as cluster:
        report = await disasters.run(
            three_racks, cluster, tmp_path, seed=13, operations=0, disasters=struck, slowdown=2
        )
    assert report.findings == []
    assert sum(name.startswith("PostgreSQL") for name in report.faults) == len(struck)
