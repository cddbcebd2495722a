"""A made-up capture in the shape of a GB200 site."""

from itertools import count

from fabricmgr_adapters.simulator.fabric.capture import Capture, Unit

TRAY_ADAPTERS = (0, 1, 4, 5)
SPINES = 2
SWITCH_PORTS = 64


def sample_capture(racks: int = 3, trays: int = 6) -> Capture:
    """Cable racks in rails: a leaf for each rack and GPU index, with tray n on port n, under two spines.

    Trays are called `r00-n01` and so on. The capture is taken from `sm01`, which has a port on each spine.
    """
    if not (0 < racks * len(TRAY_ADAPTERS) < SWITCH_PORTS and 0 < trays <= 18):
        raise ValueError("the sample has 1 to 15 racks of 1 to 18 trays")
    guids = count(0x946DAE03_00100000, 0x10)
    units: list[Unit] = []

    def adapter(description: str, switch: Unit, port: int) -> Unit:
        units.append(unit := Unit(False, next(guids), description, 1))
        unit.socket(1).join(switch.socket(port))
        return unit

    def switch(name: str) -> Unit:
        units.append(unit := Unit(True, next(guids), f"MF0;{name}:MQM9700/U1", SWITCH_PORTS + 1))
        adapter("Mellanox Technologies Aggregation Node", unit, SWITCH_PORTS + 1)
        return unit

    spines = [switch(f"spine-{number}") for number in range(SPINES)]
    managers = [adapter(f"sm01 mlx5_{number}", spine, SWITCH_PORTS) for number, spine in enumerate(spines)]
    for rack in range(racks):
        for rail, device in enumerate(TRAY_ADAPTERS):
            leaf = switch(f"leaf-rack{rack:02}-{rail}")
            for tray in range(1, trays + 1):
                adapter(f"r{rack:02}-n{tray:02} mlx5_{device}", leaf, tray)
            for uplink, spine in enumerate(spines, 33):
                leaf.socket(uplink).join(spine.socket(rack * len(TRAY_ADAPTERS) + rail + 1))
    return Capture(sorted(units, key=lambda unit: not unit.is_switch), origin=managers[0])
