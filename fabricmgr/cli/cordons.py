"""Keep a server from selling the trays that `fabricmgr qualify` is trying."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from fabricmgr.cli.app import Failed
from fabricmgr.client import Client
from fabricmgr.domain.errors import some
from fabricmgr.models.fleet import Gpu
from fabricmgr.models.tenants import Selector


def idle_gpus(client: Client, nodes: Iterable[str], hardware: Set[str]) -> list[Gpu]:
    """The server's GPUs on these trays, which its records must show as nobody's.

    `hardware` holds their UIDs and GUIDs, since the server may know the same trays by other names.
    """
    names, everything = {node.lower() for node in nodes}, list(client.gpus())
    names |= {gpu.node.lower() for gpu in everything if gpu.uid in hardware or not hardware.isdisjoint(gpu.hcas)}
    gpus = [gpu for gpu in everything if gpu.node.lower() in names]
    if faults := sorted(set(_in_use(gpus))):
        raise Failed(f"By the server's records, {some(faults)}. Nothing was tried. Name trays that are idle.")
    known = {node.name.lower() for rack in client.site().document.racks for node in rack.nodes}
    if unread := sorted((names & known) - {gpu.node.lower() for gpu in gpus}):
        raise Failed(f"The server has not yet seen the GPUs of {some(unread)}, so it cannot cordon them. Try again.")
    return gpus


def _in_use(gpus: Iterable[Gpu]) -> Iterator[str]:
    for gpu in gpus:
        if gpu.tenant:
            yield f"{gpu.node} is in use by {gpu.tenant}"
        elif gpu.held_for or gpu.awaiting_wipe:
            yield f"{gpu.node} is held {'for a wipe' if gpu.awaiting_wipe else f'for a change to {gpu.held_for}'}"


def check_not_paused(client: Client, devices: Set[str]) -> None:
    upkeep = client.maintenance()
    paused = {"the site": upkeep.paused} if upkeep.paused else {}
    paused |= {each.device: each.reason for each in upkeep.paused_devices if each.device in devices}
    for what, reason in paused.items():
        raise Failed(f"Writes to {what} are paused ({reason}). Nothing was tried. Resume them first.")


def booked_pkeys(client: Client) -> set[int]:
    return {int(tenant.pkey, 16) for tenant in client.tenants() if tenant.pkey}


def cordon(client: Client, gpus: Iterable[Gpu], run: str) -> None:
    """Cordon GPU by GPU, and none that has a cordon of its own, so that lifting ours leaves every other as it is."""
    taken = {(each.node, each.index) for each in client.maintenance().cordons if not each.window}
    if selectors := _selectors((gpu.node, gpu.index) for gpu in gpus if (gpu.node, gpu.index) not in taken):
        client.cordon(selectors, reason=_reason(run))


def lift(client: Client, run: str) -> None:
    ours = (each for each in client.maintenance().cordons if each.reason == _reason(run))
    if selectors := _selectors((each.node, each.index) for each in ours if each.node and each.index is not None):
        client.uncordon(selectors)


def _reason(run: str) -> str:
    return f"fabricmgr qualify {run}"


def _selectors(gpus: Iterable[tuple[str, int]]) -> list[Selector]:
    indices = defaultdict(list)
    for node, index in gpus:
        indices[node].append(index)
    return [Selector(node=node, indices=each) for node, each in indices.items()]
