"""Every GPU as one character, a tray to a group, a rack to a row."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import cycle
from string import ascii_lowercase, ascii_uppercase, digits

from rich.text import Text

from fabricmgr.cli import output
from fabricmgr.models.fleet import Gpu, Rack

_STATES = {
    "free": Text("·", "dim"),
    "held": Text("~", "yellow"),
    "external": Text("#", "dim"),
    "unavailable": Text("!", "red"),
}
_AILING = Text("+", "bold red")
_UNKNOWN = Text("?")
_COLOURS = ("dodger_blue1", "gold3", "spring_green3", "medium_orchid", "dark_orange", "turquoise2", "hot_pink")


def show(gpus: Sequence[Gpu], devices: Iterable[Rack]) -> None:
    unread = {
        r.name: r.status if r.state == "ready" else r.state
        for r in devices
        if r.state != "ready" or r.status == "unverified"
    }
    marks = _marks(sorted({gpu.tenant for gpu in gpus if gpu.tenant}))
    racks: dict[str, dict[str, Text]] = {}
    for gpu in gpus:
        mark = marks[gpu.tenant] if gpu.tenant else _STATES.get(gpu.state, _UNKNOWN)
        if gpu.tenant and not gpu.healthy:
            mark = _AILING
        racks.setdefault(gpu.rack, {}).setdefault(gpu.node, Text()).append_text(mark)
    margin = max(map(len, racks), default=0) + 2
    for rack, nodes in racks.items():
        trays = list(nodes.values())
        # Half a rack to a line keeps the columns aligned where a whole one does not fit.
        across = 18 if margin + 18 * (len(trays[0]) + 1) <= output.out.width + 1 else 9
        for start in range(0, len(trays), across):
            label = ("" if start else rack).ljust(margin)
            output.say(output.text(label, "bold"), Text(" ").join(trays[start : start + across]))
        if rack in unread:
            output.say(" " * margin, output.state(unread[rack]), output.text(f": {rack} is drawn as last read", "dim"))
    owned = Counter(gpu.tenant for gpu in gpus if gpu.tenant)
    rest = Counter(gpu.state for gpu in gpus if not gpu.tenant)
    legend = [(mark, name, owned[name]) for name, mark in marks.items()]
    legend += [(_STATES.get(state, _UNKNOWN), state, count) for state, count in sorted(rest.items())]
    if ailing := sum(1 for gpu in gpus if gpu.tenant and not gpu.healthy):
        legend.append((_AILING, "a tenant's, unhealthy", ailing))
    output.say()
    output.table(("", "holder", "gpus"), legend, empty="There are no GPUs.")


def _marks(tenants: Sequence[str]) -> dict[str, Text]:
    """Choose a letter for each tenant, its initial if that is free, so that the map reads without colour."""
    spare = dict.fromkeys(ascii_uppercase + ascii_lowercase + digits)
    marks = {}
    for name, colour in zip(tenants, cycle(_COLOURS)):
        letter = next((each for each in (name[0].upper(), name[0].lower(), *spare) if each in spare), "*")
        spare.pop(letter, None)
        marks[name] = Text(letter, f"bold {colour}")
    return marks
