"""Five steps on two racks. Each is checked against what the devices themselves hold."""

import shlex
import time
from collections.abc import Callable

from rich.text import Text

from fabricmgr.cli import changes, output
from fabricmgr.cli.app import Failed
from fabricmgr.cli.demo.holdings import Holdings
from fabricmgr.cli.demo.stage import Stage, until
from fabricmgr.client import ApiError
from fabricmgr.models.health import told
from fabricmgr.models.tenants import Operation

Change = Callable[[str, tuple[str, ...]], Operation]

READING_PAUSE_S = 2
GOLD = ("gold", "r01-n01:0-3")


class Tour:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._client = stage, stage.client
        self._devices = [*stage.manage(racks=2), "compute"]
        self._at_first = self._holdings()
        self._narrator = Narrator()

    def play(self) -> None:
        self._client.create_tenant("blue", description="Pre-training")
        self._client.create_tenant("gold", description="Inference")
        self._stage.sim("configure", write_latency_s=0.1)
        self._narrator.play(self._one_rack_each, self._span_racks, self._fail_midway, self._shrink, self._repair)
        heading("Was anyone ever exposed?")
        check("The simulator looked after every write, and found no tenants mixed.", not self._stage.sim("violations"))
        check("fabricmgr's own audit says: isolated.", self._client.audit().verdict == "isolated")

    def _one_rack_each(self) -> None:
        heading(
            "1/5  Two tenants, a tray each",
            "Inside one rack, an NVLink partition is all the fence that a tenant needs.",
        )
        self._narrator.run("allocate", self._client.allocate, "gold", "r01-n01")
        self._narrator.run("allocate", self._client.allocate, "blue", "r00-n01")
        now = self._look()
        check("Two NVLink partitions of 4 GPUs.", now.partitions() == [("blue", "r00-n01:0-3"), GOLD])
        check("Not one write to UFM.", not self._stage.sim("writes", device="compute"))

    def _span_racks(self) -> None:
        heading(
            "2/5  Blue spans both racks", "Between racks, traffic takes InfiniBand, so Blue now needs a PKey as well."
        )
        self._narrator.run("set", self._client.set_gpus, "blue", "r00-n01:0-2", "r01-n02:0-2")
        now = self._look()
        gpus = [gpu for node in ("r00-n01", "r01-n02") for gpu in self._stage.sim("hardware", node=node)["gpus"][:3]]
        ports = {port["guid"] for gpu in gpus for port in gpu["ports"]}
        blue = [("blue", "r00-n01:0-2"), ("blue", "r01-n02:0-2")]
        check("Blue has a partition of 3 GPUs in each rack.", now.partitions() == [*blue, GOLD])
        check("One PKey, with exactly those GPUs' six HCA ports.", len(ports) == 6 and now.pkeys() == [("blue", ports)])
        check("The default PKey is untouched.", now.default_pkey() == self._at_first.default_pkey())

    def _fail_midway(self) -> None:
        heading(
            "3/5  Gold tries the same, and UFM refuses",
            "We tell UFM to refuse the next write. Half a change must not remain.",
        )
        before = self._holdings()
        fault = self._stage.sim("fault", device="compute", kind="refuse")
        failed = self._narrator.run_to_failure("allocate", self._client.allocate, "gold", "r00-n02")
        now = self._look()
        check("UFM did refuse.", self._stage.sim("faults", id=fault["id"])[0]["fired"] == 1)
        check("The operation was rolled back.", failed is not None and failed.state == "rolled_back")
        check("Both racks and UFM are exactly as before.", now == before)

    def _shrink(self) -> None:
        heading("4/5  Blue shrinks to one rack", "A fence that is no longer needed is taken down.")
        self._narrator.run("release", self._client.release, "blue", "r01-n02:0-2")
        now = self._look()
        check("Blue keeps its 3 GPUs in rack00.", now.partitions() == [("blue", "r00-n01:0-2"), GOLD])
        check("Its PKey is gone.", now.subnet == self._at_first.subnet)

    def _repair(self) -> None:
        heading(
            "5/5  A GPU fails under Gold, and nobody is awake",
            "Each rack keeps a hot spare, and Gold has asked for automatic repair.",
        )
        self._stage.manage(racks=2, with_spare=2)
        prompt("tenant update gold --repair auto")
        self._client.update_tenant("gold", repair="auto")
        self._narrator.run("allocate", self._client.allocate, "gold", "r00-n12")
        self._stage.sim("set_gpu_health", node="r00-n12", index=1, health="no_nvlink")
        repair = until("a spare to join", lambda: next((each for each in self._client.repairs() if each.spare), None))
        output.say(f"{repair.reason}, says the {repair.source}. {told(repair)}")
        output.say()
        now = self._look()
        ports = {port["guid"] for gpu in self._stage.sim("hardware", node="r00-n18")["gpus"] for port in gpu["ports"]}
        check("The spare is in Gold's NVLink partition.", ("gold", "r00-n[12,18]:0-3") in now.partitions())
        check("Its four ports are in Gold's PKey.", len(ports) == 4 and ports <= dict(now.pkeys())["gold"])
        check(
            "The failed tray stays for a grace, cordoned.",
            [c.node for c in self._client.maintenance().cordons] == ["r00-n12"],
        )

    def _holdings(self) -> Holdings:
        return Holdings(self._stage.sim("state", device=self._devices))

    def _look(self) -> Holdings:
        holdings = self._holdings()
        output.say(Text("The devices now hold", "bold dim"))
        holdings.show()
        output.say()
        return holdings


class Narrator:
    """Makes changes through the client, and prints each as the command line would."""

    def __init__(self) -> None:
        self._warned: set[str] = set()

    def play(self, *steps: Callable[[], None]) -> None:
        for step in steps:
            step()
            if output.out.is_terminal:
                time.sleep(READING_PAUSE_S)

    def run(self, command: str, call: Change, tenant: str, *gpus: str) -> None:
        prompt(shlex.join((command, tenant, *gpus)))
        self._show(call(tenant, gpus))
        output.say()

    def run_to_failure(self, command: str, call: Change, tenant: str, *gpus: str) -> Operation | None:
        """Run a change that should fail, and return its operation if it did."""
        try:
            self.run(command, call, tenant, *gpus)
        except ApiError as error:
            if not error.operation:
                raise
            self._show(error.operation)
            output.out.print(Text.assemble(("error: ", "bold red"), output.text(error)))
            output.say()
            return error.operation
        return None

    def _show(self, operation: Operation) -> None:
        changes.show(operation.model_copy(update={"warnings": []}))
        for warning in operation.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                output.out.print(output.text(f"warning: {warning}", "dim"))


def prompt(arguments: str) -> None:
    output.say(Text("$ ", "dim"), output.text(f"fabricmgr {arguments}", "bold cyan"))


def heading(title: str, why: str | None = None) -> None:
    output.say()
    output.out.rule(Text(title, "bold"), align="left", style="dim")
    if why:
        output.out.print(output.text(why, "italic"))
    output.say()


def check(claim: str, holds: bool) -> None:
    output.say(Text("  ✓ ", "bold green") if holds else Text("  ✗ ", "bold red"), claim)
    if not holds:
        raise Failed(f"The tour went wrong. This should have been so: {claim}")
