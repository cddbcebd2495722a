"""Judges isolation from the devices' side. It looks only at what a write has just let into a fence."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fabricmgr_adapters.simulator.hardware import Gpu, hex64
from fabricmgr_adapters.simulator.journal import Violation, Write

DEFAULT_PKEY = 0x7FFF


class Key(NamedTuple):
    subnet: str
    number: int
    owner: str | None

    def __str__(self) -> str:
        return f"PKey {self.number:#x} on {self.subnet}"


class Isolation:
    def __init__(self, owner_pattern: re.Pattern[str], shared_pkeys: Iterable[int]) -> None:
        self._pattern = owner_pattern
        self._exempt = {DEFAULT_PKEY, *shared_pkeys}
        self.reset()

    def reset(self) -> None:
        self._owner: dict[Gpu, str] = {}
        self._keys: defaultdict[tuple[str, int], set[Key]] = defaultdict(set)
        self._gpus: defaultdict[Key, dict[int, Gpu]] = defaultdict(dict)
        self._new_gpus: list[Gpu] = []
        self._new_ports: list[tuple[Key, int, Gpu | None]] = []

    def partition_changed(self, name: str, joined: Iterable[Gpu], left: Iterable[Gpu]) -> None:
        if owner := self._owner_of(name):
            for gpu in left:
                del self._owner[gpu]
            for gpu in joined:
                self._owner[gpu] = owner
                self._new_gpus.append(gpu)

    def pkey_changed(
        self, subnet: str, number: int, name: str, joined: dict[int, Gpu | None], left: Iterable[int]
    ) -> None:
        if number in self._exempt:
            return
        key = Key(subnet, number, self._owner_of(name))
        for guid in left:
            self._keys[subnet, guid].discard(key)
            self._gpus[key].pop(guid, None)
        for guid, gpu in joined.items():
            self._keys[subnet, guid].add(key)
            self._new_ports.append((key, guid, gpu))
            if gpu:
                self._gpus[key][guid] = gpu
        if not self._gpus[key]:
            del self._gpus[key]

    def judge(self, write: Write) -> list[Violation]:
        found = [*self._doubled_ports(write), *self._mixed_tenants(write)]
        self._new_gpus, self._new_ports = [], []
        return found

    def _doubled_ports(self, write: Write) -> Iterator[Violation]:
        for key, guid, gpu in self._new_ports:
            for other in self._keys[key.subnet, guid] - {key}:
                detail = f"port {hex64(guid)} is in {key} and in {other}"
                yield Violation("port_in_two_pkeys", detail, [gpu.label] if gpu else [], write.origin, write)

    def _mixed_tenants(self, write: Write) -> Iterator[Violation]:
        touched: defaultdict[Key, dict[Gpu, str]] = defaultdict(dict)
        for key, _, gpu in self._new_ports:
            if gpu in self._owner:
                touched[key][gpu] = self._owner[gpu]
        for gpu in self._new_gpus:
            for port in gpu.ports:
                for key in self._keys.get((port.subnet, port.guid), ()):
                    touched[key][gpu] = self._owner[gpu]
        for key, owners in touched.items():
            if key.owner:
                tenants = {key.owner}
            else:
                # The PKey's name says nothing, so it belongs to whoever has its GPUs.
                tenants = {
                    self._owner[gpu]
                    for guid, gpu in self._gpus[key].items()
                    if gpu in self._owner and any(port.guid == guid for port in gpu.ports)  # Not swapped out since.
                }
            if strangers := {gpu: owner for gpu, owner in owners.items() if tenants - {owner}}:
                detail = f"{key} joins tenants {', '.join(sorted(tenants | set(strangers.values())))}"
                yield Violation("tenants_mixed", detail, sorted(gpu.label for gpu in strangers), write.origin, write)

    def _owner_of(self, name: str) -> str | None:
        match = self._pattern.fullmatch(name)
        return match[1] if match else None
