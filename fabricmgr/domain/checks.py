"""What a request must pass before it may see or change something."""

from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import TenantRecord


def visible(caller: Caller, name: str, tenant: TenantRecord | None) -> TenantRecord:
    """Return the tenant, or refuse. To a tenant's token, another tenant is exactly like one that does not exist."""
    if tenant is None or not caller.sees(tenant.id):
        raise Rejected(
            "not_found",
            ForAnyone("There is no such tenant." if caller.tenant else f"There is no tenant called {name}."),
        )
    return tenant


def check_fresh(if_match: str | None, etag: str, what: str) -> None:
    if if_match is not None and {etag, "*"}.isdisjoint(each.strip() for each in if_match.split(",")):
        raise Rejected("stale", ForAnyone(f"{what} has changed since it was read. Read it again, then decide."))
