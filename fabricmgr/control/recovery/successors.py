"""Recognise a partition that was deleted and made again in the commits that the database has lost.

It has another number than its record, and jobs may run in it. The database's side therefore moves the record to it,
since deleting it would cut off GPUs that both sides give the tenant.
"""

from collections.abc import Sequence

from fabricmgr.control.site.adoption import Scene
from fabricmgr.domain.adoption import Sighting
from fabricmgr.domain.inventory import Fence


def match(scene: Scene, fences: Sequence[Fence], group: Sequence[Sighting]) -> dict[int, Sighting]:
    """By record id, the unrecorded partition of the same tenant that has most members of one that is gone."""
    unrecorded = [each for each in group if not each.fence and not scene.fabric.unknown_members(each)]
    seen = {each.fence.id for each in group if each.fence}
    own = [fence for fence in fences if not fence.service]
    candidates = [
        (len(common), fence.id, sighting)
        for sighting in unrecorded
        for fence in own
        if fence.id not in seen and fence.device_id == sighting.device.id
        if (common := fence.members & sighting.partition.members)
        if fence.number == sighting.partition.number or not scene.holder_of_number(sighting)
    ]
    found: dict[int, Sighting] = {}
    for _, fence_id, sighting in sorted(candidates, key=lambda each: (-each[0], each[1])):
        if fence_id not in found and sighting not in found.values():
            found[fence_id] = sighting

    # A tenant's PKey has one number on every subnet, so its records move together or not at all.
    pkeys = {each.id for each in own if not scene.fabric.devices[each.device_id].partitions.numbered_per_device}
    if len({found[each].partition.number if each in found else None for each in pkeys}) > 1:
        return {fence_id: each for fence_id, each in found.items() if fence_id not in pkeys}
    return found
