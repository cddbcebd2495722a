"""Find the parked trays that must leave their partitions before an operation can add anything."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fabricmgr.domain import parking
from fabricmgr.domain.errors import Contended
from fabricmgr.domain.inventory import DeviceRecord, Fence, Gpu, Slot
from fabricmgr.store.database import Tx
from fabricmgr.store.fencing import partitions
from fabricmgr.store.operations import numbers


async def plan(tx: Tx, devices: Mapping[int, DeviceRecord], joining: Sequence[Gpu], new: Iterable[Slot]) -> list[Fence]:
    """`new` are the partitions that it will create. Their racks stay locked until the operation is booked."""
    creating = Counter(slot.device_id for slot in new if devices[slot.device_id].kind == "rack")
    if not (rack_ids := creating.keys() | {gpu.rack_id for gpu in joining if gpu.location}):
        return []
    vacancies, parked = await numbers.rack_vacancies(tx, rack_ids), await partitions.parked_on(tx, rack_ids)
    leaving = []
    for rack in (devices[each] for each in sorted(rack_ids)):
        wanted = {gpu.location for gpu in joining if gpu.location and gpu.rack_id == rack.id}
        room = rack.max_partitions - vacancies[rack.id].partitions - creating[rack.id]
        own = [fence for fence in parked if fence.device_id == rack.id]
        leaving += parking.in_the_way(own, wanted, room if rack.max_partitions and creating[rack.id] else None)
    if any(fence.claimed for fence in leaving):
        raise Contended("device_unavailable", "A tray that this needs is being parked or unparked. Retry.")
    return leaving
