"""`fabricmgr demo`: the real server and drivers, on simulated racks."""

import signal
import time
from contextlib import suppress

from fabricmgr.cli import output
from fabricmgr.cli.demo import showcase
from fabricmgr.cli.demo.stage import staged
from fabricmgr.cli.demo.tour import Tour


def play(*, once: bool, port: int) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    output.say(output.text("fabricmgr", "bold"), " shares NVL72 racks between tenants, fenced in hardware.")
    output.say(output.text("Starting a throw-away PostgreSQL, simulated racks with a UFM, and the server...", "dim"))
    with staged(port) as stage:
        Tour(stage).play()
        if once:
            return
        showcase.populate(stage)
        # From here on, being stopped is how the demo is meant to end.
        with suppress(KeyboardInterrupt):
            showcase.invite(stage)
            while True:
                time.sleep(0.5)
                for program in stage.programs:
                    program.check()
