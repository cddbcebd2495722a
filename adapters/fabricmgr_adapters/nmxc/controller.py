"""One rack's NMX-C as a `Controller`."""

import itertools
import time
from collections.abc import AsyncGenerator, Mapping, Set
from contextlib import aclosing
from typing import Any

from fabricmgr.domain.devices import (
    DEFAULT_PARTITION,
    Change,
    Endpoint,
    Listing,
    Member,
    Partition,
    Polling,
    RackSurvey,
    Refused,
    Temporary,
)
from fabricmgr.domain.dialects import Answer
from fabricmgr_adapters.messages import quote
from fabricmgr_adapters.nmxc import dialect, reads, watch, wire
from fabricmgr_adapters.nmxc.connection import Connection, Session
from fabricmgr_adapters.schema import nmx_c_pb2 as pb

_WRITABLE = (pb.NMX_CONTROL_PLANE_STATE_CONFIGURED, pb.NMX_CONTROL_PLANE_STATE_DEGRADED)
_IN_FULL_EVERY = 10  # surveys, however calm the rack


class NmxController:
    removal_limit = 1024  # more than a domain has

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._connection = Connection(endpoint)
        self._domain_uuid = ""  # as last listed, which is what the caller decides its writes from
        self._condition: tuple[int, int] | None = None  # the control plane's state and health, as last heard
        self._parsed: dict[bytes, Partition] = {}
        self._survey: RackSurvey | None = None
        self._surveyed = b""  # the list of GPUs behind it, if the last survey succeeded
        self._calm: bool | None = None  # whether the stream has had only unchanged heartbeats since; None if nothing
        self._surveys = itertools.count()

    async def partitions(self, number: int | None = None) -> Listing:
        # Always all of them: asked for one that is missing, controllers differ on whether that is an error.
        reply, session = await self._connection.read(*reads.PARTITIONS)
        if any(info.gpu_uid_list and not info.gpu_location_list for info in reply.partition_info_list):
            _locate(reply, (await self._connection.read(*reads.GPUS))[0])
        parsed = {}
        for info in reply.partition_info_list:
            key = info.SerializeToString()
            parsed[key] = self._parsed.get(key) or wire.partition(info)
        self._parsed = parsed
        self._domain_uuid = reply.server_header.domain_uuid
        session.listed_partitions |= bool(parsed)
        if not session.listed_partitions and session.starting is not False:
            await self._read_state()  # only a reconciler's driver is surveyed
        warm = session.starting is False and time.monotonic() - session.started_at >= self._endpoint.warmup_s
        trusted = session.listed_partitions or warm
        found = tuple(parsed.values())
        if any(wire.NOWHERE in partition.members for partition in found):
            gpus, _ = await self._connection.read(*reads.GPUS)
            found = tuple(wire.with_heirs(partition, gpus) for partition in found)
        return Listing(found, reply.server_header.domain_uuid or None, trusted)

    async def survey(self) -> RackSurvey:
        """Read the rack's hardware. A calm rack takes one call: heartbeats give its state, and GPUs their trays'."""
        due_in_full = next(self._surveys) % _IN_FULL_EVERY == 0
        calm, self._calm = self._calm and not due_in_full, None
        surveyed, self._surveyed = self._surveyed, b""
        if calm and self._survey and (await self._connection.read(*reads.GPUS))[0].SerializeToString() == surveyed:
            self._surveyed = surveyed
            return self._survey
        return await self._survey_in_full()

    async def _read_state(self) -> tuple[pb.DomainStateInfo, Session]:
        state, session = await self._connection.read(*reads.STATE)
        was_starting, session.starting = session.starting, state.control_plane_state not in _WRITABLE
        if was_starting or session.starting:  # A start can outlast the warm-up, which so counts from its end.
            session.note_start()
        return state, session

    async def _survey_in_full(self) -> RackSurvey:
        state, session = await self._read_state()
        self._condition = _condition(state)
        if session.starting:
            word = wire.CONTROL_PLANE.get(state.control_plane_state, f"in state {state.control_plane_state}")
            why = quote(state.config_status_description, self._endpoint.credentials)
            raise Temporary(f"the controller's control plane is {word}" + (f": {why}" if why else ""))
        properties = session.properties = session.properties or (await self._connection.read(*reads.PROPERTIES))[0]
        gpus, _ = await self._connection.read(*reads.GPUS)
        trays, _ = await self._connection.read(*reads.TRAYS)
        if not gpus.gpu_info_list:
            raise Temporary("the controller has not discovered any GPUs")

        survey = RackSurvey(
            domain_uuid=gpus.server_header.domain_uuid,
            version=gpus.server_header.app_ver,
            gpus=wire.gpus(gpus),
            multicast_groups=properties.max_multicast_groups,
            max_partitions=properties.max_num_partitions,
            health=wire.CONTROLLER_HEALTH.get(state.nmx_controller_health, "unknown"),
            tray_health=wire.tray_health(trays),
            chassis_serials=wire.chassis_serials(gpus),
        )
        # The replies also change when a GPU changes partition, which is no news about hardware.
        self._survey = self._survey if self._survey and self._survey == survey else survey
        self._surveyed = gpus.SerializeToString()
        return self._survey

    async def create(self, partition: Partition) -> None:
        if not 0 < partition.number < DEFAULT_PARTITION:  # Given 0, the controller would pick an id that we never see.
            raise Refused(f"a partition's id must be 1 to {DEFAULT_PARTITION - 1}, not {partition.number}")
        deadline = self._deadline()
        if partition.by_uid:
            gpus = [pb.GpuResourceId(gpu_uid=uid) for uid in await self._uids(partition.members)]
        else:
            gpus = [pb.GpuResourceId(gpu_location=wire.location(gpu)) for gpu in sorted(partition.members)]
        request = pb.CreatePartitionRequest(gpu_resource_id=gpus, **_address(partition))
        request.name = partition.name or ""
        if partition.multicast_limit:
            request.attr.multicast_groups_limit = partition.multicast_limit
        await self._connection.write(
            "CreatePartition", request, pb.CreatePartitionResponse, deadline, self._domain_uuid
        )

    async def add(self, partition: Partition, members: Set[Member]) -> None:
        await self._update("AddGpusToPartition", partition, members)

    async def remove(self, partition: Partition, members: Set[Member]) -> None:
        await self._update("RemoveGpusFromPartition", partition, members)

    async def delete(self, partition: Partition) -> None:
        request = pb.DeletePartitionRequest(**_address(partition))
        await self._connection.write(
            "DeletePartition", request, pb.DeletePartitionResponse, self._deadline(), self._domain_uuid
        )

    async def changes(self) -> AsyncGenerator[Change | Polling, None]:
        last_beat = None
        async with aclosing(watch.Watch(self._connection, self._endpoint).news()) as news:
            async for item in news:
                if not isinstance(item, pb.ServerNotification):
                    self._calm = False
                    yield item
                    continue
                match item.WhichOneof("notification"):
                    case "domain_state_info":
                        beat = _condition(item.domain_state_info)
                        changed = bool({last_beat, self._condition} - {None, beat})
                        last_beat = self._condition = beat
                        self._calm = not changed and self._calm is not False
                        if changed:
                            yield Change.HARDWARE
                    case "create_partition_response" | "update_partition_response" | "delete_partition_response":
                        yield Change.PARTITIONS
                    case "fm_event" if item.fm_event.HasField("fm_event_partition_change"):
                        yield Change.PARTITIONS
                    case "subscription_response" | "fm_event" | "health_state_changed" | "init_done":
                        self._calm = False
                        yield Change.HARDWARE

    async def check_stream(self) -> None:
        await watch.check(self._connection)

    async def dialect(self, unused: int) -> Mapping[str, Answer]:
        return await dialect.ask(self._connection, self._endpoint, unused)

    async def close(self) -> None:
        await self._connection.close()

    async def _update(self, method: str, partition: Partition, members: Set[Member]) -> None:
        if not members:
            return
        deadline = self._deadline()
        # The schema calls reroute true by default, but an unset one is false on the wire.
        request = pb.UpdatePartitionRequest(reroute=True, **_address(partition))
        if partition.by_uid:
            request.gpu_uid.extend(await self._uids(members))
        else:
            request.location_list.extend(wire.location(gpu) for gpu in sorted(members))
        await self._connection.write(method, request, pb.UpdatePartitionResponse, deadline, self._domain_uuid)

    async def _uids(self, members: Set[Member]) -> list[int]:
        """Look up the UIDs of these GPUs. Read afresh, since a tray may have been swapped since the last survey."""
        reply, _ = await self._connection.read(*reads.GPUS)
        uids = {wire.member(gpu.loc.location, gpu.gpu_id): gpu.gpu_uid for gpu in reply.gpu_info_list}
        if missing := sorted(gpu for gpu in members if not uids.get(gpu)):
            raise Refused(f"the partition names its GPUs by UID, and the controller knows no GPU at {missing[0]}")
        return [uids[gpu] for gpu in sorted(members)]

    def _deadline(self) -> float:
        return time.monotonic() + self._endpoint.write_timeout_s


def _locate(listed: pb.GetPartitionInfoListResponse, gpus: pb.GetGpuInfoListResponse) -> None:
    """Fill in the places of members that are listed by UID alone. A UID that is no GPU's is a stale member."""
    places = {gpu.gpu_uid: pb.GpuLocation(loc=gpu.loc.location, gpu_id=gpu.gpu_id) for gpu in gpus.gpu_info_list}
    for info in listed.partition_info_list:
        if not info.gpu_location_list:
            info.gpu_location_list.extend(places.get(uid or -1, pb.GpuLocation()) for uid in info.gpu_uid_list)


def _address(partition: Partition) -> dict[str, Any]:
    """Name a partition for a write.

    The name keeps a write from landing on another partition that has taken over the id.

    A partition of UIDs goes by its id alone, so that it is written to exactly as NVIDIA's own controller does it.
    """
    name = None if partition.by_uid or partition.number == DEFAULT_PARTITION else partition.name
    return {"partition_id": pb.PartitionId(partition_id=partition.number), "name": name, **reads.FROM_US}


def _condition(state: pb.DomainStateInfo) -> tuple[int, int]:
    return state.control_plane_state, state.nmx_controller_health
