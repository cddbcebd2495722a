"""All the tenants as they should be, and the plan that would make them so."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from fabricmgr.models.base import Count, Input, Name, Output
from fabricmgr.models.tenants import GpuSet, Hosts, NewTenant, NodeGpus, Segment, Selector

MAX_TENANTS = 10_000


class DeclaredTenant(NewTenant):
    """A field that is left out has its default. GPUs and hosts are left alone unless they are declared."""

    gpus: list[Selector] | None = None
    groups: dict[Name, list[Selector]] = Field(default={}, description="Those of its `gpus` that are in a group.")
    count: Count | None = Field(None, description="How many GPUs it has in all.")
    racks: Count | None = Field(None, description="How many whole racks it has in all.")
    segment: Segment = None
    hosts: Hosts = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(each is not None for each in (self.gpus, self.count, self.racks)) > 1:
            raise ValueError("give only one of `gpus`, `count` and `racks`")
        if self.segment and self.count is None:
            raise ValueError("`segment` goes with `count`")
        if self.groups and self.gpus is None:
            raise ValueError("`groups` goes with `gpus`, which names all of a tenant's GPUs")
        return self


class Declaration(Input):
    tenants: Annotated[list[DeclaredTenant], Field(max_length=MAX_TENANTS)]


class DeclarationFault(Output):
    tenant: str
    node: str | None = Field(None, description="The node or host at fault, if it is one that the tenant names.")
    code: str
    detail: str


class PlannedStep(Output):
    """One request, which lands whole or not at all."""

    tenant: str
    action: str = Field(
        description="create (POST the tenant), update (PUT its `holdings` with `fields`, or else PATCH those), "
        "release (the same PUT, ahead of its update, for what other tenants are to get) or delete (with force)."
    )
    etag: str | None = Field(description="For `If-Match`. Null for a tenant that the plan creates.")
    fields: dict[str, Any] = Field(default={}, description="Those that change, with their new values.")
    former: dict[str, Any] = Field(default={}, description="Their present values.")
    holdings: GpuSet | None = Field(None, description="All that it is to have. Null if that stays as it is.")
    added: list[NodeGpus] = []
    removed: list[NodeGpus] = []
    moved: list[NodeGpus] = Field(default=[], description="The GPUs that change their group.")
    hosts_added: list[str] = []
    hosts_removed: list[str] = []
    awaits_wipe: list[str] = Field(default=[], description="The nodes to wipe before this step can be taken.")
    warnings: list[str] = []

    def takes_away(self) -> bool:
        """Whether the step can stop work that is running."""
        loses_service = not {*self.former.get("services", ())} <= {*self.fields.get("services", ())}
        may_lose_pkey = "pkey_policy" in self.former and self.fields["pkey_policy"] != "always"
        loses_nodes = bool(self.removed or self.moved or self.hosts_removed)
        return self.action == "delete" or loses_nodes or loses_service or may_lose_pkey


class DeclarationPlan(Output):
    steps: list[PlannedStep] = Field(description="In order. Empty if nothing differs, or if there are faults.")
    faults: list[DeclarationFault] = Field(description="Why the declaration cannot be applied.")
    notes: list[DeclarationFault] = Field(description="Where a repair or a reservation overrides it.")
    undeclared: list[str] = Field(description="The tenants that it lacks. Only `prune` deletes them.")
