"""Give each GPU of a host its InfiniBand ports, from the descriptions that the subnet manager lists.

A host's adapters lie on its PCI bus in the order of the GPUs that they serve. Linux has several ways of naming an
adapter, and only some of them tell that order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence, Set

from fabricmgr.domain.devices import PortReading
from fabricmgr.domain.errors import some
from fabricmgr.domain.sorting import natural_order

# udev writes the PCI address in decimal, and leaves out domain 0: ibp3s0 comes before ibP2p3s0.
_PCI_NAME = re.compile(r"(?:ib|roce)(?:P([0-9]{1,9}))?p([0-9]{1,3})s([0-9]{1,3})(?:f([0-9]{1,3}))?")
_NUMBERED = re.compile(r"(mlx[0-9]_(?:[a-z]+_?)?|HCA-|ib|rdma)([0-9]{1,4})")
# A boot script counts HCA-N through the devices in alphabetical order, in which mlx5_10 comes before mlx5_2.
_LAST_HCA_IN_ORDER = 10


class Unclear(ValueError):
    """The descriptions do not tell which ports are a host's. The message says why."""


class Hosts:
    """Each subnet's ports, by the host name in their descriptions. A host can call itself anything: these are hints."""

    def __init__(self, subnets: Iterable[Sequence[PortReading]], without: Set[str] = frozenset()) -> None:
        """`without` holds the ports that are known to be for services, and so serve no GPU."""
        self._ports: dict[str, dict[int, list[tuple[str, str]]]] = defaultdict(lambda: defaultdict(list))
        for subnet, ports in enumerate(subnets):
            for port in (port for port in ports if port.guid not in without):
                host, _, adapter = " ".join(port.description.split()).partition(" ")
                self._ports[_short(host)][subnet].append((adapter, port.guid))

    def hcas(self, host: str, gpus: int, pci_order: Sequence[int] = ()) -> list[list[str]]:
        """Each GPU's port GUIDs. `pci_order` lists the GPUs as they lie on the bus, where that is known."""
        if _short(host) not in self._ports:
            raise Unclear("UFM lists no port under its name")
        order = pci_order or range(gpus)
        hcas: list[list[str]] = [[] for _ in range(gpus)]
        for ports in self._ports[_short(host)].values():
            guids = dict(ports)
            if len(guids) < len(ports):
                raise Unclear("several ports have the same description, so another host may be using its name")
            adapters = sorted(guids, key=_bus_order)
            if len(ports) % gpus:
                listed = f"{len(ports)} ports under its name ({some(adapters, 8)})"
                raise Unclear(f"UFM lists {listed}, which do not divide among {gpus} GPUs")
            by_address = _scheme(adapters) == "pci"
            for turn, adapter in enumerate(adapters):
                place = turn * gpus // len(adapters) if by_address else turn % gpus
                hcas[order[place]].append(guids[adapter])
        return hcas

    def doubt(self, host: str, gpus: int) -> str | None:
        """Why the host's ports, though all its own, may have gone to the wrong GPUs."""
        for ports in self._ports.get(_short(host), {}).values():
            adapters = sorted((adapter for adapter, _ in ports), key=_bus_order)
            scheme = _scheme(adapters)
            if gpus == 1 or scheme == "pci":
                continue
            if scheme is None:
                return f"the names {some(adapters, 4)} do not tell where the adapters are on the PCI bus"
            if scheme == "HCA-" and int(adapters[-1].removeprefix(scheme)) > _LAST_HCA_IN_ORDER:
                return f"a host with more than {_LAST_HCA_IN_ORDER} adapters numbers HCA-N out of their PCI order"
            if len(adapters) > gpus:
                return "each GPU has several ports on one subnet, and numbered names do not tell which go together"
        return None

    def unlike_the_rest(self, hosts: Collection[str]) -> list[str]:
        """The hosts whose adapters are not those of most hosts named the same way: one may be a storage adapter."""
        kinds: dict[tuple[str | None, int], dict[str, frozenset[str]]] = defaultdict(dict)
        for host in hosts:
            adapters = [adapter for ports in self._ports.get(_short(host), {}).values() for adapter, _ in ports]
            kinds[_scheme(adapters), len(adapters)][host] = frozenset(adapters)
        odd = []
        for (scheme, _), alike in kinds.items():
            usual = Counter(alike.values()).most_common(1)[0][0]
            odd += [host for host, adapters in alike.items() if scheme and adapters != usual]
        return odd


def _scheme(adapters: Iterable[str]) -> str | None:
    """The way of naming that all these adapters share, if it is one that tells their order."""
    schemes = {
        "pci" if _PCI_NAME.fullmatch(name) else numbered[1] if (numbered := _NUMBERED.fullmatch(name)) else None
        for name in adapters
    }
    return schemes.pop() if len(schemes) == 1 else None


def _bus_order(adapter: str) -> tuple[list[int], tuple[list[str], str]]:
    if address := _PCI_NAME.fullmatch(adapter):
        return [int(part or 0) for part in address.groups()], natural_order(adapter)
    if numbered := _NUMBERED.fullmatch(adapter):  # HCA-1 is mlx5_0, should one host have both
        return [int(numbered[2]) - (numbered[1] == "HCA-")], natural_order(adapter)
    return [], natural_order(adapter)


def _short(host: str) -> str:
    return host.lower().partition(".")[0]
