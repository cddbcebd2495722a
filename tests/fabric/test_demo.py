"""`make demo-fabric`."""

import os
import re
import subprocess
import sys

import pytest

from fabricmgr.cli.app import Failed
from fabricmgr.cli.demo.fabric_tour import FabricTour
from fabricmgr.cli.demo.stage import staged, until
from fabricmgr_adapters.simulator.fabric import sample_capture
from tests.cli.test_demo import read_until

pytestmark = pytest.mark.fabric

DEMO = [sys.executable, "-m", "fabricmgr", "demo", "--fabric"]


def test_the_tour_passes_on_an_untidy_capture_and_its_smpquery_command_works(tmp_path):
    """As on real sites, a tray has no name, and one rack calls its adapters otherwise."""
    text = re.sub(r"r00-n02 mlx5_\d", "MT4129 ConnectX7   Mellanox Technologies", sample_capture(2, 5).text())
    text = re.sub(r"(r01-n\d+) mlx5_(\d)", lambda found: f"{found[1]} HCA-{int(found[2]) + 1}", text)
    (capture := tmp_path / "my site.txt").write_text(text)
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*DEMO, capture], env=os.environ | {"COLUMNS": "80"}, **output) as demo:
        try:
            said = read_until(demo, "Ctrl-C")
            command = re.search(r"^  (\(cd .*\))$", said, re.MULTILINE)[1]
            table = subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout
        finally:
            demo.terminate()
    assert (said.count("✓"), said.count("✗"), demo.returncode) == (17, 0, 0)
    assert "0x8101 0x7fff" in table


def test_the_tour_fails_when_a_port_holds_a_key_that_it_should_not():
    with staged(0, ["--fabric=sample"]) as stage:
        tour = FabricTour(stage)
        port = stage.sim("hardware", node="r02-n06")["gpus"][0]["ports"][0]["guid"]
        stage.sim("write_partitions", text=f"stray=0x50 : {port}=full ;\n", append=True)
        until("the stray key", lambda: "0x8050" in stage.sim("tables", ports=[port])[port])
        with pytest.raises(Failed, match="No port is in a tenant's PKey"):
            tour.play()


def test_a_capture_of_one_rack_is_refused_with_the_cause(tmp_path):
    (capture := tmp_path / "capture").write_text(sample_capture(racks=1).text())
    run = subprocess.run([*DEMO, capture, "--once"], capture_output=True, text=True)
    assert run.returncode == 1
    assert "needs two racks" in run.stderr
