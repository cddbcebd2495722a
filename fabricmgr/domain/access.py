"""Who is asking, and what each role may do."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal, TypeAlias

from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected

Role: TypeAlias = Literal["admin", "operator", "viewer", "tenant", "tenant_admin", "monitor"]
TENANT_ROLES = ("tenant", "tenant_admin")


class Right(Enum):
    """What a caller may do. Each right's value is the roles that have it."""

    READ_OWN = ("admin", "operator", "viewer", "tenant", "tenant_admin")
    READ_ALL = ("admin", "operator", "viewer")
    RESIZE = ("admin", "operator", "tenant_admin")
    OPERATE = ("admin", "operator")
    MONITOR = ("admin", "operator", "monitor")
    READ_HEALTH = ("admin", "operator", "viewer", "monitor")
    REPORT_HEALTH = ("admin", "operator", "monitor", "tenant_admin")
    ADMINISTER = ("admin",)


@dataclass(frozen=True, slots=True)
class Caller:
    key: str  # unique and stable, where a name is neither
    name: str
    role: Role
    tenant_id: int | None = None  # set for the tenant roles, which see that tenant alone
    tenant: str | None = None

    def may(self, right: Right) -> bool:
        return self.role in right.value

    def require(self, right: Right) -> None:
        if not self.may(right):
            roles = " or ".join(", ".join(right.value).rsplit(", ", 1))
            raise Rejected("forbidden", ForAnyone(f"This needs the role {roles}; yours is {self.role}."))

    def sees(self, tenant_id: int) -> bool:
        return self.tenant_id in (None, tenant_id)
