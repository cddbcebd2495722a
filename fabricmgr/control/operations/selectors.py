"""Look up the GPUs that a request names."""

from collections import defaultdict
from collections.abc import Sequence

from fabricmgr.domain.errors import Rejected, some
from fabricmgr.domain.inventory import Gpu
from fabricmgr.models.tenants import Selector
from fabricmgr.store.database import Queries
from fabricmgr.store.operations import allocations, hosts
from fabricmgr.store.site import nodes


async def check_nodes(db: Queries, selectors: Sequence[Selector]) -> None:
    known = await allocations.racks_of(db, [each.node for each in selectors])
    if unknown := [each.node for each in selectors if each.node.lower() not in known]:
        raise await unknown_nodes(db, unknown)


async def unknown_nodes(db: Queries, names: Sequence[str]) -> Rejected:
    """The refusal for names that no rack has. It points out any that is a host's."""
    if found := [host.node for host in await hosts.near(db, None, names)]:
        detail = f"{some(found)}: a host has no GPUs. It can only be allocated, released or wiped, under `hosts`."
        return Rejected("unknown_node", detail)
    return Rejected("unknown_node", f"The site has no node called {some(names)}.")


async def named_gpus(db: Queries, selectors: Sequence[Selector]) -> list[Gpu]:
    await check_nodes(db, selectors)
    on_node: dict[str, dict[int, Gpu]] = defaultdict(dict)
    for gpu in await nodes.gpus(db, [each.node for each in selectors]):
        on_node[gpu.node.lower()][gpu.index] = gpu
    named = [(each.node, index) for each in selectors for index in each.indices or on_node[each.node.lower()]]
    if absent := [f"{node}:{index}" for node, index in named if index not in on_node[node.lower()]]:
        raise Rejected("unknown_gpu", f"There is no GPU {some(absent)}.")
    return [on_node[node.lower()][index] for node, index in named]
