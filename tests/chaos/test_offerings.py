import math
from dataclasses import replace

import pytest

from fabricmgr.control.operations import planning
from fabricmgr.domain import planner
from fabricmgr.store.cluster import Cluster
from fabricmgr_adapters.simulator import Simulator
from tests.chaos.ledger import Ledger
from tests.chaos.offerings import run
from tests.chaos.reach import USES_STORAGE, Reach
from tests.chaos.run import slowdown_for_load
from tests.support.offerings import STORAGE

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
async def site(tmp_path):
    print(f"The logs are in {tmp_path}")
    async with Simulator(3, shared_pkeys=[STORAGE]) as sim:
        yield sim


def put_every_group_in_one_partition():
    planning.desired = lambda gpus, *rest: planner.desired([replace(gpu, group="") for gpu in gpus], *rest)


@pytest.mark.slow
async def test_a_short_run_with_groups_hosts_and_storage_meets_every_fault_and_converges(site, tmp_path):
    with Cluster(None, durable=False) as cluster:
        report = await run(
            site, cluster.url(), tmp_path, seed=1, operations=100, cluster=cluster, slowdown=slowdown_for_load()
        )
    assert report.findings == []
    assert report.counts["writes judged: storage"] and report.ledger.outcomes["succeeded"]


@pytest.mark.slow
async def test_the_checker_catches_groups_that_share_a_partition(site, database_url, tmp_path):
    options = {"patch": put_every_group_in_one_partition, "patience_s": 0, "slowdown": 3}
    report = await run(site, database_url, tmp_path, seed=1, operations=40, **options)
    assert "devices differ" in {finding.rule for finding in report.findings}


@pytest.mark.parametrize(
    ("call", "ports", "limited", "rules"),
    [
        ("add", ["0xa", "0xb"], ["0xa", "0xb"], set()),
        ("add", ["0xa", "0xb"], ["0xa"], {"tenants reach each other", "storage altered"}),
        ("add", ["0xc"], ["0xc"], {"reaches storage unasked"}),
        ("remove", ["0xa"], [], {"cut off from storage"}),
        ("remove", ["0xf"], [], {"storage altered"}),
    ],
)
def test_the_checker_judges_a_write_to_storage(call, ports, limited, rules):
    nodes = [{"name": name, "hcas": [[f"0x{name}"]]} for name in "abc"]
    ledger = Ledger()
    for name in "abc":
        ledger.note(name, frozenset({((name, 0), ""), *([USES_STORAGE] if name != "c" else [])}))
    write = {"seq": 1, "time": math.inf, "applied_at": math.inf, "origin": "client", "fault": None, "outcome": "ok"}
    write |= {"device": "compute", "target": STORAGE, "call": call, "members": ports, "limited": limited}
    reach = Reach({"racks": [{"name": "r", "nodes": nodes}], "hosts": []}, ["0xf"], ledger, settle_s=1)
    assert {finding.rule for finding in reach.play([write]).findings} == rules
