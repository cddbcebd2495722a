import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil
import pytest

from fabricmgr.cli.app import Failed
from fabricmgr.cli.demo.stage import staged, until
from fabricmgr.cli.demo.tour import Tour
from fabricmgr.client import Client

pytestmark = pytest.mark.slow


@contextmanager
def demo(**settings):
    command = [sys.executable, "-m", "fabricmgr", "demo"]
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=-1, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    said = ""
    while words not in said:
        said += (line := process.stdout.readline())
        assert line, said
    return said


def alive(processes):
    def runs(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if runs(process)]


def test_the_tour_leaves_a_site_to_explore(tmp_path):
    own = {"FABRICMGR_DATA_DIR": str(tmp_path), "FABRICMGR_PAUSED": "true", "FABRICMGR_TOKEN_FILE": "/no/such/file"}
    with demo(**own) as process:
        said = read_until(process, "Ctrl-C")
        assert (said.count("✓"), said.count("✗")) == (15, 0)
        url, token = re.search(r"export FABRICMGR_URL=(\S+) FABRICMGR_TOKEN=(\S+)", said).groups()
        with Client(url, token) as client:
            assert sorted(rack.state for rack in client.racks()) == ["ready"] * 7 + ["unavailable"]
            assert len([tenant for tenant in client.tenants() if tenant.gpu_count]) == 6
            assert client.capacity().spare_trays == 2
        assert "rack06  SSSS SSSS SS+S" in said
        link = re.search(rf"^  ({url}/\S+)", said, re.MULTILINE)[1]
        assert httpx.get(link, trust_env=False).status_code < 400
        children = psutil.Process(process.pid).children(recursive=True)
        assert "postgres" in {child.name() for child in children}
        process.terminate()
        assert process.wait() == 0
    assert (alive(children), list(tmp_path.iterdir())) == ([], [])


def test_nothing_outlives_a_demo_that_is_killed():
    with demo() as process:
        read_until(process, "2/5")
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(alive(children)) >= 3
        process.send_signal(signal.SIGKILL)
    until("its processes to end", lambda: not alive(children))


def test_the_tour_fails_when_the_devices_are_wrong():
    with staged(port=0) as stage:
        tour = Tour(stage)
        stage.sim("edit_partition", rack="rack00", call="create", name="stray", gpus=["r00-n09"])
        with pytest.raises(Failed, match="Two NVLink partitions"):
            tour.play()
