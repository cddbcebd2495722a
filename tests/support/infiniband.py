"""Helpers for tests on real OpenSM."""

import time


def ports_of(fabric, host):
    """The GUIDs of a host's ports, in the order of their adapters' names."""
    own = [port for port in fabric.ports.values() if port.unit.description.split()[0] == host]
    return [port.guid for port in sorted(own, key=lambda port: port.unit.description)]


def wait_for_table(fabric, port, keys):
    wait_until(lambda: fabric.table(port) == keys, lambda: f"the table is {fabric.table(port)}, not {keys}")


def wait_until(condition, complaint=lambda: "timed out", timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, complaint()
        time.sleep(0.05)
