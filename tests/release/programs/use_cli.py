"""Take a site from its file to a deleted tenant with the CLI, and print what each command printed."""

import io
import json
import shlex
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from fabricmgr.cli.main import main

folder = Path(sys.argv[1])
printed = {}


def run(line, *statuses):
    with redirect_stdout(io.StringIO()) as out:
        status = main(shlex.split(line))
    assert status in (statuses or (0,)), f"fabricmgr {line} exited with {status}: {out.getvalue()}"
    printed[line] = out.getvalue()
    return status


run(f"site apply {folder}/site.json --yes")
deadline = time.monotonic() + 60
while run("audit", 0, 3) or run("cabling show", 0, 1):
    assert time.monotonic() < deadline, printed["audit"]
    time.sleep(0.2)
for line in [
    "tenant create blue --label team=a --gpu-limit 64",
    "tenant update blue --description training",
    "allocate blue r00-n[01-02] r01-n01 --dry-run",
    "allocate blue r00-n[01-02] r01-n01",
    "allocate blue --count 4",
    "release blue --count 4",
    "set blue r00-n01 r01-n[01-02]",
    "replace blue r01-n02 --spare r01-n03 --reason fan",
    "cordon r02-n01 --reason fan",
    "pause rack02 --reason firmware",
    "maintenance",
    "resume rack02",
    "uncordon r02-n01",
    "token create ci --role viewer",
    "topology blue --format slurm-block",
    "usage --csv",
    "cabling export",
    "sign-in",
    "site show",
]:
    run(line)
for line in [
    *("racks", "racks rack00", "subnets", "gpus --tenant blue", "capacity", "audit", "doctor", "node show r00-n01"),
    *("tenant list", "tenant show blue", "report blue", "usage", "operations", "events", "token list", "whoami"),
    "recovery show",
]:
    run(line)
    run(f"{line} --json")
(folder / "plan.csv").write_text(printed["cabling export"])
(folder / "shown.yaml").write_text(printed["site show"])
run(f"cabling check {folder}/plan.csv")
run(f"site apply {folder}/shown.yaml --json")
run("tenant create gold")
run("allocate gold r00-n01 --json", 1)
run("allocate gold r02-n05")
run("tenant delete gold --force --yes")
print(json.dumps(printed))
