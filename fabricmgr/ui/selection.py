"""GPUs as hostlists, in the command line's notation."""

from collections.abc import Sequence
from dataclasses import dataclass

from fabricmgr.client import InvalidInput, hostlist
from fabricmgr.control.evidence import overview
from fabricmgr.control.plane import Plane
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.inventory import Gpu
from fabricmgr.models.tenants import Operation, Selector, Tenant


@dataclass(frozen=True, slots=True)
class Moved:
    added: str
    removed: str
    staying: str  # the nodes that the tenant keeps, where that is known
    regrouped: str
    hosts_added: str
    hosts_removed: str

    @property
    def gpus(self) -> str:
        """Every GPU that the operation concerns."""
        return " ".join(filter(None, (self.added, self.removed, self.regrouped)))


def parse(text: str) -> list[Selector]:
    try:
        return hostlist.selectors([text])
    except InvalidInput as error:
        raise Rejected("invalid_request", ForAnyone(str(error))) from None


def hosts(text: str) -> list[str]:
    try:
        return hostlist.names(text) if text else []
    except InvalidInput as error:
        raise Rejected("invalid_request", ForAnyone(str(error))) from None


async def gpus(plane: Plane, selectors: Sequence[Selector]) -> list[Gpu]:
    """The GPUs that these name, of those that there are."""
    wanted = {(each.node.lower(), index) for each in selectors for index in each.indices or ()}
    whole = {each.node.lower() for each in selectors if not each.indices}
    known = await overview.gpus(plane.database, [each.node for each in selectors])
    return [gpu for gpu in known if gpu.node.lower() in whole or (gpu.node.lower(), gpu.index) in wanted]


async def moved(plane: Plane, operation: Operation, tenant: Tenant | None = None) -> Moved:
    sizes = await overview.node_sizes(plane.database, operation.nodes())
    leaving = {each.node: each.indices for each in operation.removed}
    staying = [each.node for each in tenant.gpus if each.indices != leaving.get(each.node)] if tenant else []
    added, removed = hostlist.fold_gpus(operation.added, sizes), hostlist.fold_gpus(operation.removed, sizes)
    hosts = hostlist.fold(operation.hosts_added), hostlist.fold(operation.hosts_removed)
    return Moved(added, removed, hostlist.fold(staying), hostlist.fold_gpus(operation.moved, sizes), *hosts)
