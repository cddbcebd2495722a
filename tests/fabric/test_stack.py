"""The harness itself: real OpenSM on ibsim does what the tests that use it rely on."""

import subprocess
import sys

import psutil
import pytest

from fabricmgr_adapters.simulator.fabric import CLOSED, Fabric, FabricError, programs
from tests.support.infiniband import ports_of, wait_for_table, wait_until

pytestmark = pytest.mark.fabric


def member(pkey, port):
    return f"{CLOSED}blue={pkey:#x}, indx0 : {port:#x}=full ;\n"


def test_two_fabrics_run_at_once_and_share_nothing(ib):
    port = ports_of(ib, "r00-n01")[0]
    with Fabric() as other:
        ib.sm.write(member(0x101, port))
        wait_for_table(ib, port, [0x8101, 0x7FFF])
        assert other.table(port) == [0x7FFF]


def test_a_port_cannot_be_read_while_it_is_unlinked_or_loses_packets(ib):
    port = ports_of(ib, "r01-n02")[3]
    ib.unlink(port)
    assert ib.table(port) is None
    ib.relink(port)
    wait_for_table(ib, port, [0x7FFF])
    ib.drop_pkey_packets(port)
    assert ib.table(port) is None
    ib.drop_pkey_packets(port, 0)
    assert ib.table(port) == [0x7FFF]


def test_a_standby_applies_its_own_file_when_it_takes_over(ib):
    port = ports_of(ib, "r00-n01")[0]
    ib.add_standby(member(0x102, port))
    assert ib.table(port) == [0x7FFF]
    ib.sm.kill()
    wait_for_table(ib, port, [0x8102, 0x7FFF])
    ib.sm.start()
    wait_for_table(ib, port, [0x7FFF])


def test_killed_programs_do_not_use_up_the_places_in_ibsim(ib):
    for _ in range(11):
        ib.sm.kill()
        ib.sm.start()
    assert ib.table(ib.sm.guid) == [0xFFFF]


def test_the_programs_die_with_their_owner(tmp_path):
    script = f"from {Fabric.__module__} import Fabric; fabric = Fabric().start(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env={"TMPDIR": str(tmp_path)}, **pipes) as owner:
        owner.stdout.readline()
        children = psutil.Process(owner.pid).children()
        assert {"ibsim", "opensm"} <= {child.name() for child in children}
        owner.kill()
    wait_until(lambda: not any(map(_runs, children)))


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_machine_with_an_adapter_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "REAL_ADAPTERS", tmp_path)
    with pytest.raises(FabricError, match="has InfiniBand devices"):
        Fabric().start()
