"""Work out what each declared tenant is to hold, and find what is wrong with the declaration as a whole."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace

from fabricmgr.control.declarations.present import Present, holdings_of, names_of
from fabricmgr.control.operations import placement
from fabricmgr.domain.declarations import Goal, GpuName, Holdings, Thing, follow_repairs, stand_ins
from fabricmgr.domain.errors import Code, some
from fabricmgr.domain.inventory import Gpu
from fabricmgr.domain.placement import BadCount, choose_racks_to_release, choose_release
from fabricmgr.models.declarations import DeclarationFault, DeclaredTenant
from fabricmgr.models.tenants import Selector, Tenant
from fabricmgr.store.database import Queries
from fabricmgr.store.operations import declarations, space


class Goals:
    def __init__(self, db: Queries, present: Present, swaps: Mapping[int, Sequence[tuple[GpuName, GpuName]]]) -> None:
        self._db, self._present, self._swaps = db, present, swaps
        self._named_for: dict[Thing, str] = {}
        self.faults: list[DeclarationFault] = []
        self.notes: list[DeclarationFault] = []

    async def of(self, declared: Sequence[DeclaredTenant], deleted: Iterable[Tenant]) -> list[Goal]:
        """One for each of these tenants, in the order given. They mean nothing if there are `faults`."""
        for name, times in Counter(each.name.lower() for each in declared).items():
            if times > 1:
                self._fault(name, None, "invalid_request", f"{name} is declared {times} times, whatever the case.")
        if self.faults:
            return []
        named = [self._as_named(each) for each in declared]  # All come first, since a count gives way to a name.
        goals = [await self._completed(each, goal) for each, goal in zip(declared, named, strict=True)]
        goals += [Goal(tenant.name, holdings_of(tenant), Holdings()) for tenant in deleted]
        if not self.faults:
            self._check_nothing_is_kept_from_its_taker(goals)
        return goals

    def _as_named(self, declared: DeclaredTenant) -> Goal:
        """The goal by names alone. What the declaration does not name stays as it is."""
        tenant = self._present.tenants.get(declared.name.lower())
        name, now = tenant.name if tenant else declared.name, holdings_of(tenant)
        gpus, hosts = now.gpus, now.hosts
        if declared.gpus is not None:
            spares = self._spares(tenant)
            named = self._in_groups(name, declared, now, spares)
            replaced = follow_repairs(named, spares)
            for node, spare in dict.fromkeys((gpu.node, spare.node) for gpu, spare in replaced.items()):
                advice = f"Write {spare} instead, or name both to have {node} back."
                self._note(name, node, "replaced", f"{node} failed, and {name} keeps {spare} in its place. {advice}")
            gpus = {replaced.get(gpu, gpu): group for gpu, group in named.items()}
            self._reserve_for(name, gpus)
        if declared.hosts is not None:
            for host in (host for host in declared.hosts if host.lower() not in self._present.hosts):
                self._fault(name, host, "unknown_node", f"The site document has no {host} among its `hosts`.")
            hosts = frozenset(self._present.hosts.get(host.lower(), host) for host in declared.hosts)
            self._reserve_for(name, sorted(hosts))
        return Goal(name, now, Holdings(gpus, hosts))

    def _in_groups(
        self, name: str, declared: DeclaredTenant, now: Holdings, spares: Mapping[GpuName, GpuName]
    ) -> dict[GpuName, str]:
        named = self._gpus(name, declared.gpus or (), spares)
        members = (
            each.model_copy(update={"group": group}) for group, those in declared.groups.items() for each in those
        )
        for gpu, group in self._gpus(name, members, spares).items():
            if gpu not in named:
                self._fault(
                    name, gpu.node, "invalid_request", f"{gpu.node} is in the group {group}, but not in `gpus`."
                )
            named[gpu] = group
        spelt = {group.lower(): group for group in now.gpus.values()}
        return {gpu: spelt.setdefault(group.lower(), group) for gpu, group in named.items()}

    def _gpus(self, name: str, selectors: Iterable[Selector], spares: Mapping[GpuName, GpuName]) -> dict[GpuName, str]:
        named: dict[GpuName, str] = {}
        for selector in selectors:
            node = selector.node
            if tray := self._present.trays.get(node.lower()):
                known = [GpuName(tray.name, index) for index in tray.indices]
            elif not (known := [gpu for gpu in spares if gpu.node.lower() == node.lower()]):  # It failed, and is gone.
                self._fault(name, node, "unknown_node", f"The site has no node called {node}.")
                continue
            gpus = [gpu for gpu in known if selector.indices is None or gpu.number in selector.indices]
            if not gpus or len(gpus) < len(selector.indices or ()):
                listed = some((str(gpu.number) for gpu in known), 8) or "none"
                self._fault(name, node, "unknown_gpu", f"{node} lacks a GPU that is named. It has: {listed}.")
            elif not named.keys().isdisjoint(gpus):
                self._fault(name, node, "invalid_request", f"{node} is named twice.")
            named |= dict.fromkeys(gpus, selector.group or "")
        return named

    def _reserve_for(self, name: str, things: Iterable[Thing]) -> None:
        for thing in things:
            if (other := self._named_for.setdefault(thing, name)) != name:
                node = _node_of(thing)
                self._fault(name, node, "gpu_unavailable", f"{node} would go to both {other} and {name}.")

    async def _completed(self, declared: DeclaredTenant, goal: Goal) -> Goal:
        """Meet a count or a number of racks, and keep what is not the declaration's to take away."""
        if (tenant := self._present.tenants.get(declared.name.lower())) is None:
            return replace(goal, more_gpus=declared.count or 0, more_racks=declared.racks or 0)
        try:
            if declared.count is not None:
                goal = await self._with_count(tenant, goal, declared.count)
            elif declared.racks is not None:
                goal = await self._with_racks(tenant, goal, declared.racks)
        except BadCount as error:
            self._fault(tenant.name, None, "invalid_request", str(error))
        return replace(goal, then=Holdings(self._with_what_stays(tenant, goal), goal.then.hosts))

    def _with_what_stays(self, tenant: Tenant, goal: Goal) -> dict[GpuName, str]:
        """A reservation's trays stay while it runs. A failed tray stays for its grace, unless its spare goes."""
        gpus, spares, kept = dict(goal.then.gpus), self._spares(tenant), dict[int, list[str]]()
        for gpu in sorted(goal.now.gpus.keys() - gpus.keys()):
            if booking := self._present.reserved.get((tenant.id, gpu.node)):
                gpus[gpu] = goal.now.gpus[gpu]
                if not booking.released_at_end:
                    kept.setdefault(booking.reservation, []).append(gpu.node)
        for reservation, nodes in kept.items():
            detail = f"{tenant.name} keeps {some(dict.fromkeys(nodes))} while reservation {reservation} runs."
            self._note(tenant.name, None, "reserved", f"{detail} Declare them, or a later apply will release them.")
        for gpu in names_of(tenant.retiring):
            if gpu not in spares or spares[gpu] in gpus:
                gpus.setdefault(gpu, goal.now.gpus[gpu])
            elif self._named_for.get(gpu) != tenant.name:
                gpus.pop(gpu, None)
        return gpus

    async def _with_count(self, tenant: Tenant, goal: Goal, count: int) -> Goal:
        working = _working(tenant)
        if len(working) <= count:
            return replace(goal, more_gpus=count - len(working))
        own, down = await self._releasable(tenant)
        wanted = [gpu for gpu in own if _name(gpu) in self._named_for]
        leaving = wanted if len(wanted) <= len(own) - count else []
        if (rest := len(own) - count - len(leaving)) > 0:
            leaving += choose_release([gpu for gpu in own if gpu not in leaving], rest, down)
        return replace(goal, then=goal.then.without(set(map(_name, leaving))))

    async def _with_racks(self, tenant: Tenant, goal: Goal, number: int) -> Goal:
        """A rack is the tenant's if it has most of it, so a failed tray costs it no rack. The rest is released."""
        homes = self._homes(tenant)
        sizes = await space.rack_sizes(self._db, set(homes.values()))
        held = Counter(homes.values())
        racks = {rack for rack, gpus in held.items() if 2 * gpus > sizes.get(rack, 0)}
        own, down = await self._releasable(tenant)
        leaving = [gpu for gpu in own if homes[_name(gpu)] not in racks]
        spare = [replace(gpu, rack_id=homes[_name(gpu)]) for gpu in own if homes[_name(gpu)] in racks]
        unreserved = Counter(gpu.rack_id for gpu in spare)
        if (surplus := sum(unreserved[rack] == held[rack] for rack in racks) - number) > 0:
            gone = choose_racks_to_release(spare, held, surplus, down)
            leaving, racks = leaving + gone, racks - {gpu.rack_id for gpu in gone}
        gpus = dict(goal.then.without(set(map(_name, leaving))).gpus)
        short = {rack: sizes[rack] - held[rack] for rack in racks if held[rack] < sizes[rack]}
        for rack, gpu in await declarations.free_in(self._db, short) if short else ():
            if short[rack] and gpu not in self._named_for:
                gpus[gpu], short[rack], self._named_for[gpu] = "", short[rack] - 1, tenant.name
        if lacking := sum(short.values()):
            self._note(
                tenant.name, None, "incomplete", f"{tenant.name}'s racks lack {lacking} GPUs, which are not free."
            )
        return replace(goal, then=Holdings(gpus, goal.then.hosts), more_racks=max(0, number - len(racks)))

    def _homes(self, tenant: Tenant) -> dict[GpuName, int]:
        """The rack that each GPU counts toward. That of a spare is the failed tray's."""
        trays = self._present.trays
        homes = {gpu: trays[gpu.node.lower()].rack_id for gpu in _working(tenant)}
        spares = self._spares(tenant).items()
        return homes | {spare: trays[gpu.node.lower()].rack_id for gpu, spare in spares if gpu.node.lower() in trays}

    async def _releasable(self, tenant: Tenant) -> tuple[list[Gpu], Set[int]]:
        """The GPUs that a lower count may take, and the racks that cannot be written to."""
        own, down = await placement.holdings(self._db, tenant.id)
        working = _working(tenant)
        return [g for g in own if _name(g) in working and (tenant.id, g.node) not in self._present.reserved], down

    def _spares(self, tenant: Tenant | None) -> dict[GpuName, GpuName]:
        swaps = self._swaps.get(tenant.id) if tenant else None
        return stand_ins(swaps, _working(tenant)) if tenant and swaps else {}

    def _check_nothing_is_kept_from_its_taker(self, goals: Sequence[Goal]) -> None:
        kept = {tenant.name: holdings_of(tenant) for tenant in self._present.tenants.values()}
        for holder, holdings in (kept | {goal.tenant: goal.then for goal in goals}).items():
            things: list[Thing] = [*holdings.gpus, *holdings.hosts]
            for thing in things:
                if (taker := self._named_for.get(thing, holder)) != holder:
                    node = _node_of(thing)
                    self._fault(taker, node, "gpu_unavailable", f"{node} belongs to {holder}, which would keep it.")

    def _fault(self, tenant: str, node: str | None, code: Code, detail: str) -> None:
        fault = DeclarationFault(tenant=tenant, node=node, code=code, detail=detail)
        if fault not in self.faults[-1:]:  # A tray's GPUs come one after another.
            self.faults.append(fault)

    def _note(self, tenant: str, node: str | None, code: str, detail: str) -> None:
        self.notes.append(DeclarationFault(tenant=tenant, node=node, code=code, detail=detail))


def _working(tenant: Tenant) -> set[GpuName]:
    return set(names_of(tenant.gpus)).difference(names_of(tenant.retiring))


def _name(gpu: Gpu) -> GpuName:
    return GpuName(gpu.node, gpu.index)


def _node_of(thing: Thing) -> str:
    return thing if isinstance(thing, str) else thing.node
