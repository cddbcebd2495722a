"""What ONES clients send, and the envelope that they expect back."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, model_validator
from pydantic.alias_generators import to_camel

from fabricmgr.models.base import Bounded, HostName, Name, Text
from fabricmgr.models.tenants import Selector

Json: TypeAlias = dict[str, Any]


class Fault(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        self.status, self.code, self.message = status, code, message


def success(message: str, data: object = None) -> Json:
    """Build a reply. A client returns `data` whenever the key is there, so an empty one is left out."""
    return {"status": "success", "message": message} | ({} if data is None else {"data": data})


class Write(Bounded):
    model_config = ConfigDict(alias_generator=to_camel)

    enable_webhook: bool | None = None
    webhook_url: str | None = None
    webhook_events: list[str] | None = None

    @model_validator(mode="after")
    def _no_webhook(self) -> Self:
        if self.enable_webhook:
            raise ValueError("a request cannot name its own webhook: set FABRICMGR_WEBHOOK_URLS on the server")
        return self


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

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.operation == "ADD" and any(server.shared for server in self.servers):
            raise ValueError("this gives whole servers, so none can be `shared`: POST its `gpuIds` to …/gpus instead")
        return self

    def selectors(self) -> list[Selector]:
        return [Selector(node=server.server_name) for server in self.servers]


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
