"""What ONES clients send, and the envelope that they expect back."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, StringConstraints, model_validator
from pydantic.alias_generators import to_camel

from fabricmgr.models.base import Bounded, HostName, Name, Text
from fabricmgr.models.tenants import Selector

Json: TypeAlias = dict[str, Any]


class Fault(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


def check_fabric(ours: str | None, named: str | None) -> None:
    if named not in (None, ours):
        raise Fault(404, "INVALID_FABRIC", f"The only fabric here is {ours}.")


def success(message: str, data: object = None) -> Json:
    """Build a reply. A client returns `data` whenever the key is there, so an empty one is left out."""
    return {"status": "success", "message": message} | ({} if data is None else {"data": data})


class Write(Bounded):
    model_config = ConfigDict(alias_generator=to_camel)

    enable_webhook: bool | None = None
    webhook_url: str | None = None
    webhook_events: list[str] | None = None


class NewTenant(Write):
    """Unknown fields are ignored: Terraform sends several."""

    tenant_name: Name
    description: Text | None = None
    max_gpus_allowed: Annotated[StrictInt, Field(le=1_000_000)] | None = None


class GpuChange(Write):
    """Unknown fields are refused: a misspelt `gpuIds` or `operation` must not grant a whole server."""

    model_config = ConfigDict(extra="forbid")

    tenant_name: str | None = None  # some clients repeat the path
    fabric_name: str | None = None


class Server(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    server_name: HostName
    shared: bool | None = None


def _named(server: object) -> object:
    return {"serverName": server} if isinstance(server, str) else server


class Servers(GpuChange):
    operation: Literal["ADD", "DELETE"] = "ADD"
    servers: list[Annotated[Server, BeforeValidator(_named)]] = Field(min_length=1)


class Gpus(GpuChange):
    operation: Literal["ADD", "DELETE"]
    server_names: list[HostName] = Field(min_length=1)
    gpu_ids: list[Annotated[StrictInt, Field(ge=1, le=64)]] = Field(default=[], min_length=1, max_length=64)
    membership: Literal["full"] | None = None

    def selectors(self) -> list[Selector]:
        if not self.gpu_ids:
            return [Selector(node=name) for name in self.server_names]
        indices = sorted({gpu_id - 1 for gpu_id in self.gpu_ids})
        return [Selector(node=name, indices=indices) for name in self.server_names]


class Labelled(BaseModel):
    model_config = ConfigDict(extra="forbid")

    gpus: list[Annotated[str, StringConstraints(pattern="^G[0-9]{1,2}$")]] = Field(min_length=1, max_length=64)


def _wrapped(labels: object) -> object:
    """The SDK sends a bare list where Terraform sends `{"gpus": […]}`."""
    return {"gpus": labels} if isinstance(labels, list) else labels


class GpuAllocations(GpuChange):
    """Only the GPUs that are named change hands. The scope and the devices to skip concern Ethernet switches."""

    operation: Literal["ADD", "DELETE"] = "ADD"
    suid: dict[str, dict[HostName, Annotated[Labelled, BeforeValidator(_wrapped)]]]
    config_scope: Literal["WHOLE_SERVER", "PARTICULAR_GPU"] | None = None
    unreachable_devices: list[str] | None = None

    @model_validator(mode="after")
    def _names_a_server(self) -> Self:
        if not any(self.suid.values()):
            raise ValueError("`suid` names no server")
        return self

    def selectors(self) -> list[Selector]:
        servers = (server for unit in self.suid.values() for server in unit.items())
        return [Selector(node=name, indices=sorted({int(gpu[1:]) for gpu in each.gpus})) for name, each in servers]


class AutoAllocation(GpuChange):
    tenant_name: Name
    auto_allocation_devices_need: Annotated[StrictInt, Field(ge=1, le=10_000)]
    suid: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _leaves_the_choice(self) -> Self:
        if self.suid:
            raise ValueError("`suid` cannot steer the choice: leave it out, or name the servers in a PATCH")
        return self
