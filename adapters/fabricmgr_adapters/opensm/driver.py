"""One subnet under OpenSM as a `SubnetManager`, a `Witness` and a `Mender`. Its agent does the work."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence, Set
from dataclasses import replace

from fabricmgr.domain.devices import (
    Change,
    DefaultPKey,
    Link,
    Listing,
    Member,
    Partition,
    Qos,
    SubnetSurvey,
    Temporary,
)
from fabricmgr_adapters.agent.client import AgentWitness
from fabricmgr_adapters.agent.wire import SERVICE_ENTRY, Edit, Entry, Mend, Verb, Versions

_AGENT_SHARE = 0.8  # of a write's time, so that the agent can still say which port did not follow


class OpenSm(AgentWitness):
    removal_limit = 65536

    async def partitions(self, number: int | None = None) -> Listing:
        query = "" if number is None else f"?number={number}"
        return Listing(await self._agent.read(f"/v1/partitions{query}", list[Partition]))

    async def create(self, partition: Partition) -> None:
        await self._edit("create", partition, partition.members, partition.qos)

    async def add(self, partition: Partition, members: Set[Member]) -> None:
        await self._edit("add", partition, members, partition.qos)

    async def add_limited(self, partition: Partition, members: Set[Member]) -> None:
        await self._edit("add", replace(partition, name=SERVICE_ENTRY), members)

    async def remove(self, partition: Partition, members: Set[Member]) -> None:
        await self._edit("remove", partition, members)

    async def delete(self, partition: Partition) -> None:
        await self._edit("delete", partition, partition.members)

    async def set_qos(self, partition: Partition, qos: Qos) -> None:
        await self._edit("set_qos", partition, frozenset(), qos)

    async def qos(self) -> Mapping[int, Qos]:
        return {each.number: each.qos for each in (await self.partitions()).partitions if each.qos}

    async def mend(self) -> None:
        await self._agent.write("/v1/mend", Mend(self._within_s))

    async def survey(self) -> SubnetSurvey:
        survey = await self._agent.read("/v1/survey", SubnetSurvey)
        if not survey.ports:
            raise Temporary("the agent has found no hosts")
        return survey

    async def links(self) -> Sequence[Link]:
        return await self._agent.read("/v1/links", list[Link])

    async def default_pkey(self) -> DefaultPKey:
        return await self._agent.read("/v1/default-pkey", DefaultPKey)

    async def hardening(self) -> Mapping[str, bool | None]:
        return await self._agent.read("/v1/hardening", dict[str, bool | None])

    async def changes(self) -> AsyncGenerator[Change, None]:
        last = None
        while True:
            versions = await self._agent.read("/v1/versions", Versions)
            if last is None or versions.hardware != last.hardware:
                yield Change.HARDWARE
            elif versions != last:
                yield Change.PARTITIONS
            last = versions
            await asyncio.sleep(self._endpoint.heartbeat_s)

    async def _edit(self, verb: Verb, partition: Partition, ports: Set[Member], qos: Qos | None = None) -> None:
        entry = Entry(partition.number, partition.name, frozenset(ports), qos)
        await self._agent.write("/v1/edits", Edit(verb, entry, self._within_s))

    @property
    def _within_s(self) -> float:
        return _AGENT_SHARE * self._endpoint.write_timeout_s
