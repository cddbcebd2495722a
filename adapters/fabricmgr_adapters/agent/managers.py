"""The fabric's subnet managers: which are ours, and whether each would apply the same partitions.

A standby applies nothing until it takes over, and then applies its own file. A stale one puts ports back in old PKeys,
and a missing one opens the fabric. So each standby has an agent too, a peer, which gets every change.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence, Set

import structlog

from fabricmgr.domain.devices import DeviceError, OutcomeUnknown, Refused, Temporary
from fabricmgr.domain.witness import FabricFault, ManagerReading
from fabricmgr_adapters.agent.client import Agent
from fabricmgr_adapters.agent.fabric import Fabric
from fabricmgr_adapters.agent.wire import Entry, FileStatus, Follow, Status
from fabricmgr_adapters.opensm.file import Daemon

log = structlog.get_logger()

PEER_TIMEOUT_S = 2


class Managers:
    def __init__(self, fabric: Fabric, peers: Sequence[Agent] = (), known: Set[str] = frozenset()) -> None:
        """`known` are the ports of subnet managers whose files the operator answers for."""
        self._fabric, self._peers, self._known = fabric, peers, known

    async def judge(self, file: FileStatus | None) -> tuple[list[ManagerReading], list[FabricFault]]:
        """The subnet managers that run now, and what is wrong with them. `file` is ours, if we keep one."""
        running, peers = await asyncio.gather(self._fabric.managers(), self._ask_peers())
        faults = [_unknown(each) for each in await self._not_ours(running, peers, keeping=file is not None)]
        if not any(each.state == "master" for each in running):
            detail = "No subnet manager is master, so no table can change. Start it."
            faults.append(FabricFault("no_master_sm", detail))
        return running, [*faults, *(_compare(file, peers) if file else ())]

    async def check_ready(self, daemon: Daemon) -> None:
        """Refuse a change that no OpenSM would apply, or that a running standby could not be given."""
        peers = await self._ask_peers()
        files = {address: status.file for address, status in peers.items() if status and status.file}
        if not daemon.runs() and not any(file.opensm_runs for file in files.values()):
            raise Temporary(f"{daemon.pid_file} names no running OpenSM that the agent may signal")
        for address, file in files.items():
            if file.invalid:
                raise Refused(f"the partitions file of the standby at {address} has a mistake; correct it first")
        if (lost := peers.keys() - files.keys()) and await self._unaccounted(peers):
            raise Temporary(f"a standby subnet manager runs, but its agent at {min(lost)} does not answer")

    async def share(self, entries: list[Entry], spare_ports: frozenset[str]) -> None:
        """Give every peer our entries. One whose subnet manager is off the fabric gets them when it is mended."""

        async def give(peer: Agent) -> bool:
            try:
                await peer.write("/v1/follow", Follow(entries, spare_ports, 0.8 * PEER_TIMEOUT_S))
            except DeviceError as error:
                log.warning("a peer did not take our entries", peer=peer.address, error=str(error))
                return False
            return True

        taken = await asyncio.gather(*map(give, self._peers))
        if missed := {peer.address for peer, took in zip(self._peers, taken, strict=True) if not took}:
            try:
                peers = await self._ask_peers()
                safe = not await self._unaccounted(peers | dict.fromkeys(missed))
            except DeviceError:
                safe = False
            if not safe:
                raise OutcomeUnknown(f"OpenSM's file has the change, but the standby at {min(missed)} did not take it")

    async def close(self) -> None:
        await asyncio.gather(*(peer.close() for peer in self._peers))

    async def _ask_peers(self) -> dict[str, Status | None]:
        async def ask(peer: Agent) -> Status | None:
            try:
                return await peer.read("/v1/status", Status)
            except DeviceError:
                return None

        statuses = await asyncio.gather(*map(ask, self._peers))
        return {peer.address: status for peer, status in zip(self._peers, statuses, strict=True)}

    async def _unaccounted(self, peers: Mapping[str, Status | None]) -> bool:
        return bool(await self._not_ours(await self._fabric.managers(), peers, keeping=True))

    async def _not_ours(
        self, running: Sequence[ManagerReading], peers: Mapping[str, Status | None], *, keeping: bool
    ) -> list[ManagerReading]:
        ours = {(await self._fabric.walk()).local, *self._known}
        ours.update(status.guid for status in peers.values() if status and status.file)
        if not keeping and not self._known:  # Beside a UFM, with nobody named, the master is taken to be UFM's.
            ours.update([each.guid for each in running if each.state == "master"][:1])
        return [each for each in running if each.guid not in ours]


def _unknown(manager: ManagerReading) -> FabricFault:
    # Its description is left out: a tenant's host may have chosen it.
    detail = (
        f"An unknown subnet manager ({manager.state}, priority {manager.priority}) runs at port {manager.guid}. "
        "As master it applies its own partitions. Stop it, or name it to the agent with --peer or --known-sm."
    )
    return FabricFault("unknown_sm", detail)


def _compare(ours: FileStatus, peers: Mapping[str, Status | None]) -> Iterator[FabricFault]:
    for address, status in peers.items():
        file = status.file if status else None
        if file is None:
            detail = f"The agent at {address} does not show its standby's partitions file. Start it with --partitions."
            yield FabricFault("standby_differs", detail)
            continue
        if file.invalid or (file.theirs != ours.theirs and not ours.invalid):
            detail = f"The administrator's lines differ in the file of the standby at {address}. Make them the same."
            yield FabricFault("standby_differs", detail)
        if file.damaged or file.ours != ours.ours:
            detail = f"The standby at {address} has other entries than ours, and would apply them at failover."
            yield FabricFault("standby_differs", detail, mendable=not (file.invalid or ours.invalid))
