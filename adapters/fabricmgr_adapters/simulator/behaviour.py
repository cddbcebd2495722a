"""Timing, and the choices that a device makes where NVIDIA's documents are silent or versions differ."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Seconds = Annotated[float, Field(ge=0, le=86_400)]


class Behaviour(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    write_latency_s: Seconds = 0
    """Time before a write takes effect and is answered."""
    serial_writes: bool = False
    """Writes take their latency one at a time, in order, and a queued one lands even if its caller has left."""
    read_latency_s: Seconds = 0
    """Time before a read is answered."""
    read_lag_s: Seconds = 0
    """Time for which reads still show partitions and PKeys as they were before a write."""

    free_delay_s: Seconds = 0
    """Time for which a GPU that has left a partition cannot join one."""
    silent: bool = False
    """Event streams stay open but carry nothing, not even heartbeats."""
    no_heartbeats: bool = False
    """Event streams carry events, but no heartbeats."""
    subscribe: Literal["accept", "not_supported", "unimplemented"] = "accept"
    """Subscribe is accepted, or refused with NOT_SUPPORTED or with gRPC's UNIMPLEMENTED."""
    locations: Literal["accept", "refuse"] = "accept"
    """The answer to a write that names GPUs by location, which NVIDIA's own controller never sends."""
    id_and_name: Literal["accept", "refuse"] = "accept"
    """The answer to a write that addresses a partition by both, which NVIDIA's own controller never sends."""
    controller_health: Literal["healthy", "degraded", "unhealthy", "unhealthy_db_corrupted"] = "healthy"
    """What the controller says of itself."""
    control_plane: Literal["configured", "degraded", "unconfigured", "standby", "offline", "error"] = "configured"
    """A controller takes writes only while configured or degraded."""
    partition_health: Literal["healthy", "degraded", "degraded_bandwidth", "unhealthy"] = "healthy"
    """The health of every partition on the rack, as after the loss of a switch."""
    max_partitions: Annotated[int, Field(ge=1, le=32_765)] = 72
    """Partitions that a rack can hold."""
    conflict_codes: Literal["old", "new"] = "old"
    """A taken GPU gives code 13, or 24 and 25."""
    without_hello: Literal["unavailable", "code"] = "unavailable"
    """A call before Hello gives gRPC's UNAVAILABLE, or CONNECTION_NOT_VALID."""
    hello_scope: Literal["connection", "gateway"] = "connection"
    """What a Hello is remembered for."""
    missing_partition: Literal["error", "empty"] = "error"
    """The answer to a read that names a partition which does not exist."""
    absent_gpus: Literal["missing", "uid_zero"] = "missing"
    """How the GPU list shows a pulled tray."""
    free_partition_id: Literal["none", "zero"] = "none"
    """The partition id of a free GPU."""

    ufm_version: Annotated[str, Field(pattern=r"^\d+\.\d+\.\d+(-\d+)?$")] = "6.23.1-6"
    """Default membership is reported from 6.19, and PKeys take names from 6.22."""
    default_membership: Literal["limited", "full", "unreported"] = "limited"
    """Every port's membership of the default PKey."""
    html_503: bool = False
    """UFM is stopped behind a live web server."""
    absent_pkey: Literal["empty", "404"] = "empty"
    """The answer to a read of a PKey that does not exist."""
    unknown_guid: Literal["accept", "404"] = "accept"
    """The answer to adding a GUID that is not on the fabric."""
    remove_non_member: Literal["accept", "400", "404"] = "accept"
    """The answer to removing a GUID that is not in the PKey."""
    early_partition_name: Literal["ignore", "400"] = "ignore"
    """What a UFM before 6.22 does with partition_name."""
    qos_on_add: Literal["honour", "ignore"] = "honour"
    """What the call that adds GUIDs does with QoS fields for a new PKey."""
    virtual_host: str = ""
    """The name that the web server wants in the Host header, answering 421 to any other."""
    switchless_link: bool = False
    """The link list has a cable between two adapters."""
    down_ports: Literal["listed", "missing"] = "listed"
    """How the port list shows a host port with no link."""
    link_width_prefix: Literal["IB_", ""] = "IB_"
    """Links are IB_4x or 4x wide."""
    last_updated: Literal["seconds", "microseconds", "null"] = "seconds"
    """The resolution of the PKeys' change stamp."""
    sm_keys: Literal["set", "factory"] = "set"
    """Whether the subnet manager's keys were ever changed."""
    sweep_s: Seconds = 0
    """Time by which the ports' tables trail UFM's record."""

    def changed(self, changes: dict[str, Any]) -> "Behaviour":
        return Behaviour.model_validate(self.model_dump() | changes)

    def ufm_at_least(self, major: int, minor: int) -> bool:
        return tuple(map(int, self.ufm_version.split(".")[:2])) >= (major, minor)
