"""Between the controller's messages and the domain's values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from fabricmgr.domain.devices import GpuReading, Member, Partition, Refused
from fabricmgr_adapters.schema import nmx_c_pb2 as pb

NOWHERE = "0.0.0.0"  # where a member is listed once its tray has been swapped
_NO_TRAY = 2**64 - 1  # the index of a placeholder for a tray that is offline

_GPU_HEALTH: dict[int, Literal["healthy", "degraded", "degraded_bandwidth", "no_nvlink"]] = {
    pb.NMX_GPU_HEALTH_HEALTHY: "healthy",
    pb.NMX_GPU_HEALTH_DEGRADED: "degraded",
    pb.NMX_GPU_HEALTH_DEGRADED_BW: "degraded_bandwidth",
    pb.NMX_GPU_HEALTH_NO_NVLINK: "no_nvlink",
}


def _words(values: Iterable[tuple[str, int]], prefix: str) -> Mapping[int, str]:
    return {number: name.removeprefix(prefix).lower() for name, number in values}


CONTROL_PLANE = _words(pb.ControlPlaneState.items(), "NMX_CONTROL_PLANE_STATE_")
CONTROLLER_HEALTH = _words(pb.NmxControllerHealth.items(), "NMX_CONTROLLER_HEALTH_")
_TRAY_HEALTH = _words(pb.ComputeNodeHealth.items(), "NMX_COMPUTE_NODE_HEALTH_")
_PARTITION_HEALTH = _words(pb.PartitionHealth.items(), "NMX_PARTITION_HEALTH_")


@lru_cache(maxsize=1024)  # Racks are alike, so a whole fleet shares these strings.
def _dotted(chassis: int, slot: int, host: int, gpu: int) -> Member:
    return f"{chassis}.{slot}.{host}.{gpu}"


def member(tray: pb.Location, gpu_id: int) -> Member:
    return _dotted(tray.chassis_id, tray.slot_id, tray.host_id, gpu_id)


def location(gpu: Member) -> pb.GpuLocation:
    try:
        chassis, slot, host, gpu_id = map(int, gpu.split("."))
        return pb.GpuLocation(loc=pb.Location(chassis_id=chassis, slot_id=slot, host_id=host), gpu_id=gpu_id)
    except ValueError:
        raise Refused(f"{gpu[:40]!r} is not a GPU location, chassis.slot.host.gpu") from None


def partition(info: pb.PartitionInfo) -> Partition:
    return Partition(
        number=info.partition_id.partition_id,
        name=info.name,
        members=frozenset(member(gpu.loc, gpu.gpu_id) for gpu in info.gpu_location_list),
        health=_PARTITION_HEALTH.get(info.health, "unknown"),
        multicast_limit=info.attr.multicast_groups_limit,
        by_uid=info.partition_type == pb.NMX_PARTITION_TYPE_GPUUID_BASED,
    )


def with_heirs(partition: Partition, reply: pb.GetGpuInfoListResponse) -> Partition:
    """Swap stale members, which are no GPUs, for the new tray's, which have joined but may not be listed."""
    if NOWHERE not in partition.members:
        return partition
    inside = (gpu for gpu in reply.gpu_info_list if gpu.partition_id.partition_id == partition.number)
    members = partition.members | {member(gpu.loc.location, gpu.gpu_id) for gpu in inside}
    health = "degraded" if partition.health == "healthy" else partition.health
    return replace(partition, members=members - {NOWHERE}, health=health)


def gpus(reply: pb.GetGpuInfoListResponse) -> tuple[GpuReading, ...]:
    readings = (
        GpuReading(
            location=member(gpu.loc.location, gpu.gpu_id),
            chassis=gpu.loc.location.chassis_id,
            tray=gpu.loc.tray_index,
            index=gpu.gpu_id - 1,
            uid=f"0x{gpu.gpu_uid:016x}" if gpu.gpu_uid else None,
            health=_GPU_HEALTH.get(gpu.gpu_health, "unknown"),
        )
        for gpu in reply.gpu_info_list
        if gpu.gpu_id and _placed(gpu.loc)
    )
    return tuple(sorted(readings, key=lambda gpu: (gpu.chassis, gpu.tray, gpu.index)))


def tray_health(reply: pb.GetComputeNodeInfoListResponse) -> dict[tuple[int, int], str]:
    return {
        (node.loc.location.chassis_id, node.loc.tray_index): _TRAY_HEALTH.get(node.node_health, "unknown")
        for node in reply.node_info_list
        if _placed(node.loc)
    }


def chassis_serials(reply: pb.GetGpuInfoListResponse) -> dict[int, str]:
    serials = {
        gpu.loc.location.chassis_id: gpu.loc.chassis_serial_number
        for gpu in reply.gpu_info_list
        if _placed(gpu.loc) and gpu.loc.chassis_serial_number
    }
    return {chassis: "".join(filter(str.isprintable, serial[:64])).strip() for chassis, serial in serials.items()}


def _placed(tray: pb.LocationInfo) -> bool:
    return tray.tray_index != _NO_TRAY and tray.location.slot_id != 0
