"""A larger site to explore after the tour, with one rack in trouble."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from rich.text import Text

from fabricmgr.cli import output, rackmap
from fabricmgr.cli.demo.stage import RACKS, Stage, until
from fabricmgr.cli.demo.tour import heading

SICK_RACK = "rack06"
TENANTS = {
    "atlas": ("Frontier model training", "r[02-03]-n[01-18] r04-n[01-08]"),
    "vision": ("Video generation", "r04-n[09-16] r05-n[01-08]"),
    "research": ("Shared experiments", "r05-n[11-14] r05-n15:0-1"),
    "speech": ("Speech synthesis", "r06-n[01-06]"),
}
SUGGESTIONS = (
    "racks",
    "tenant show atlas",
    "allocate research --count 16 --dry-run",
    "audit",
    "repairs",
    "events --follow",
)


def populate(stage: Stage) -> None:
    client = stage.client
    heading(
        "A site to explore", f"Now {RACKS} racks and more tenants. {SICK_RACK} has lost a GPU, then its controller."
    )
    stage.manage(RACKS, with_spare=2)
    client.allocate("blue", "r00-n01:3 r00-n[02-10]")
    client.allocate("gold", "r01-n[02-06]")
    for name, (description, gpus) in TENANTS.items():
        client.create_tenant(name, description=description)
        client.allocate(name, gpus)
    stage.sim("set_gpu_health", node="r06-n03", index=2, health="no_nvlink")
    until("the failed GPU to be noticed", lambda: not all(gpu.healthy for gpu in client.gpus(node="r06-n03")))
    stage.sim("down", device=SICK_RACK)
    until(f"{SICK_RACK} to be missed", lambda: client.rack(SICK_RACK).state == "unavailable")
    rackmap.show(list(client.gpus()), client.racks())


def invite(stage: Stage) -> None:
    authorization = stage.control.headers["Authorization"]
    heal = f"curl -X POST -H 'Authorization: {authorization}' {stage.control.base_url.join('up')}"
    hand_over(stage, SUGGESTIONS, f"Bring {SICK_RACK}'s controller back, and watch it heal:", heal)


def hand_over(stage: Stage, suggestions: Iterable[str], experiment: str, command: str) -> None:
    """Say how to reach the running site, and suggest what to try."""
    heading("Your turn")
    output.say("Open the console. This link signs you in once, and `fabricmgr sign-in` makes another:")
    output.say(output.text(f"  {stage.client.sign_in_link()}", "bold cyan"))
    output.say()
    output.say("Or use the CLI from another terminal:")
    _command(f"export FABRICMGR_URL={stage.client.url} FABRICMGR_TOKEN={stage.token}")
    if lacking := _not_on_path():
        _command(f'export PATH={shlex.quote(str(lacking))}:"$PATH"')
    if os.environ.get("FABRICMGR_TOKEN_FILE"):
        _command("unset FABRICMGR_TOKEN_FILE")
    for suggestion in suggestions:
        _command(f"fabricmgr {suggestion}")
    output.say()
    output.say(experiment)
    _command(command)
    output.say()
    output.say(Text("Ctrl-C stops everything, and leaves nothing behind.", "dim"))


def _command(line: str) -> None:
    output.say(output.text(f"  {line}", "cyan"))


def _not_on_path() -> Path | None:
    """Where our programs are, if a shell would not find them, as after `make demo`."""
    scripts = Path(sysconfig.get_path("scripts"))
    return None if shutil.which("fabricmgr") else scripts
