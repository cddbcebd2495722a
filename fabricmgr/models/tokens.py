"""Bearer tokens."""

from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from fabricmgr.domain.access import TENANT_ROLES, Role
from fabricmgr.models.base import Input, Moment, Name, Output


class NewToken(Input):
    name: Name
    role: Role
    tenant: Name | None = None
    expires_at: Moment | None = None

    @model_validator(mode="after")
    def _tenant_goes_with_its_roles(self) -> Self:
        if self.role in TENANT_ROLES and self.tenant is None:
            raise ValueError(f"The role {self.role} is for one tenant. Say which with `tenant`.")
        if self.role not in TENANT_ROLES and self.tenant is not None:
            raise ValueError(f"The role {self.role} covers the whole site. Leave out `tenant`, or change the role.")
        return self


class Token(Output):
    id: int
    name: str
    role: str
    tenant: str | None
    created_at: datetime
    created_by: str
    expires_at: datetime | None


class IssuedToken(Token):
    token: str


class Identity(Output):
    name: str
    role: str
    tenant: str | None


class SignInLink(Output):
    path: str = Field(description="Open it on this server within an hour.")
