"""GPUs as hostlists, in the command line's notation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fabricmgr.client import InvalidInput, hostlist
from fabricmgr.control import overview
from fabricmgr.control.plane import Plane
from fabricmgr.domain.errors import Rejected
from fabricmgr.models.tenants import NodeGpus, Operation, Selector, Tenant


@dataclass(frozen=True, slots=True)
class Moved:
    added: str
    removed: str
    staying: str  # the nodes that the tenant keeps, where that is known


def parse(text: str) -> list[Selector]:
    try:
        return hostlist.selectors([text])
    except InvalidInput as error:
        raise Rejected("invalid_request", str(error)) from None


def spell(gpus: Sequence[NodeGpus], sizes: Mapping[str, int]) -> str:
    """Whole nodes are written without indices."""
    whole = [each.node for each in gpus if len(each.indices) == sizes.get(each.node)]
    split = [each for each in gpus if len(each.indices) != sizes.get(each.node)]
    return " ".join(sorted([*hostlist.fold(whole).replace("],", "] ").split(), *hostlist.fold_gpus(split).split()]))


async def moved(plane: Plane, operation: Operation, tenant: Tenant | None = None) -> Moved:
    sizes = await overview.node_sizes(plane, [each.node for each in (*operation.added, *operation.removed)])
    leaving = {each.node: each.indices for each in operation.removed}
    staying = [each.node for each in tenant.gpus if each.indices != leaving.get(each.node)] if tenant else []
    return Moved(spell(operation.added, sizes), spell(operation.removed, sizes), hostlist.fold(staying))
