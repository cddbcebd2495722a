"""`fabricmgr demo`: the real server and drivers, on simulated racks, and perhaps on real OpenSM."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fabricmgr.cli import output
from fabricmgr.cli.demo import showcase
from fabricmgr.cli.demo.fabric_tour import FabricTour
from fabricmgr.cli.demo.stage import Stage, staged
from fabricmgr.cli.demo.tour import Tour

FABRIC_SUGGESTIONS = ("racks", "tenant show gold", "allocate blue --count 16 --dry-run", "audit")


def play(*, once: bool, port: int) -> None:
    _begin("simulated racks with a UFM")
    with staged(port) as stage:
        Tour(stage).play()
        if not once:
            showcase.populate(stage)
            _stay_up(stage, lambda: showcase.invite(stage))


def play_on_fabric(capture: Path, *, once: bool, port: int) -> None:
    _begin("real OpenSM on ibsim with the agent, a simulated controller for each rack")
    with staged(port, [f"--fabric={capture}"]) as stage:
        tour = FabricTour(stage)
        tour.play()
        if not once:
            experiment = "Read the table of one of Gold's ports yourself:"
            _stay_up(stage, lambda: showcase.hand_over(stage, FABRIC_SUGGESTIONS, experiment, tour.smpquery()))


def _begin(devices: str) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    output.say(output.text("fabricmgr", "bold"), " shares NVL72 racks between tenants, fenced in hardware.")
    output.say(output.text(f"Starting a throw-away PostgreSQL, {devices}, and the server...", "dim"))


def _stay_up(stage: Stage, invite: Callable[[], None]) -> None:
    # From here on, being stopped is how the demo is meant to end.
    with suppress(KeyboardInterrupt):
        invite()
        while True:
            time.sleep(0.5)
            for program in stage.programs:
                program.check()
