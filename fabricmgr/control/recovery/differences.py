"""Show how the fabric differs from the database, tenant by tenant, and what cannot be known."""

from collections.abc import Iterator

from fabricmgr.control.fencing.readers import Readers
from fabricmgr.control.recovery import effects
from fabricmgr.control.recovery.sides import SiteSides, TenantSides, compare
from fabricmgr.control.site import adoption
from fabricmgr.models.adoption import Difference, Differences
from fabricmgr.models.tenants import NodeGpus
from fabricmgr.store.recovery import doubt
from fabricmgr.store.site import maintenance


async def find(readers: Readers) -> Differences:
    reading = await adoption.read(readers)
    async with readers.database.transaction() as tx:
        await tx.as_of_one_moment()
        found, paused = await compare(tx, reading), await maintenance.site_pause(tx)
        requires_wipe = await doubt.requires_wipe(tx)
    return Differences(
        paused=paused.reason or readers.settings.own_pause,
        recovery=paused.recovery,
        tenants=[described(found, sides) for sides in found.differing],
        foreign=[adoption.described(each) for each in reading.sightings if each not in found.owners],
        unreadable=reading.failures(),
        unknown=list(_unknown(requires_wipe)) if paused.recovery else [],
    )


def described(found: SiteSides, sides: TenantSides) -> Difference:
    fabric = found.fabric
    on_fabric = fabric.tenant_gpus(sides.group)
    had, has = {gpu.id for gpu in sides.gpus}, {gpu.id for gpu in on_fabric}
    missing = {gpu.id: gpu for gpu in (*sides.gpus, *on_fabric) if gpu.health == "missing"}
    others = found.scene.rivals(sides.group) | {found.owners[s] for s in found.occupiers(sides) if s in found.owners}
    present = (gpu for gpu in sides.gpus if gpu.rack_id not in fabric.unreadable and gpu.id not in missing)
    returning = [gpu for gpu in present if gpu.id not in has]
    return Difference(
        tenant=sides.name,
        known=sides.tenant is not None,
        only_in_database=NodeGpus.of(returning),
        only_on_fabric=NodeGpus.of(gpu for gpu in on_fabric if gpu.id not in had),
        missing=NodeGpus.of(missing.values()),
        details=list(found.details(sides)),
        obstacles=found.unseen(sides) or list(fabric.obstacles(sides.group)),
        entangled_with=sorted(others - {sides.name}),
        effects=effects.of_database_side(found, sides),
        unwiped=NodeGpus.of(gpu for gpu in returning if not set(sides.group).issuperset(fabric.around([gpu]))),
        if_forced=effects.of_force(found, sides),
    )


def _unknown(requires_wipe: bool) -> Iterator[str]:
    """What may have been lost and leaves no trace on the fabric."""
    yield "Later cordons, pauses and windows may be lost. Check `fabricmgr maintenance` and `fabricmgr window list`."
    yield "Later changes to the site, such as new trays and racks, are lost. Make them again before you take a side."
    yield "Tokens that were revoked later work again. Check `fabricmgr token list`."
    if requires_wipe:
        yield "A tray that looks unused may have been used and released. Check `fabricmgr maintenance` for held ones."
    else:
        yield "A free tray may have been used and released. None is held, since the site does not ask for wipes."
