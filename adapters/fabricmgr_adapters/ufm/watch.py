"""UFM pushes nothing, so changes are found by polling its two cheap calls, either of which it may lack."""

import asyncio
import time
from collections.abc import AsyncGenerator

import msgspec

from fabricmgr.domain.devices import Change
from fabricmgr_adapters.ufm.rest import Rest
from fabricmgr_adapters.ufm.wire import parse

# 400 is a UFM that takes "last_updated" for a PKey, and 403 a role that leaves the call out.
NOT_OFFERED = (400, 403, 404, 405, 501)

_COUNTERS = ("ports_version", "links_version", "switches_version", "smconfs_version")
_STAMP_RESOLUTION_S = 1
_LISTING_DUTY = 10  # wait this many times as long as a full listing took, so that a large one cannot busy UFM


class _Probe:
    """Some fields of one call, asked for until UFM shows that it lacks them."""

    def __init__(self, rest: Rest, path: str, fields: tuple[str, ...]) -> None:
        self._rest, self._path, self._fields = rest, path, fields
        self._offered = True

    async def read(self) -> dict[str, object]:
        if not self._offered:
            return {}
        response = await self._rest.get(self._path, allow=NOT_OFFERED)
        reply = await parse("its change marks", _object, response.content) if response.is_success else {}
        values = {name: reply[name] for name in self._fields if name in reply}
        self._offered = bool(values)
        return values


def _object(body: bytes) -> dict[str, object]:
    return msgspec.json.decode(body, type=dict[str, object])


async def watch(rest: Rest, interval_s: float) -> AsyncGenerator[Change, None]:
    stamps = _Probe(rest, "/resources/pkeys/last_updated", ("last_updated",))
    counters = _Probe(rest, "/app/versioning", _COUNTERS)
    last_pkeys: object = None
    last_hardware: object = None
    look_again_at: float | None = None
    while True:
        started, wait_s = time.monotonic(), interval_s
        stamp = await stamps.read()
        pkeys: object = stamp
        if not stamp:
            pkeys = hash((await rest.get("/resources/pkeys?guids_data=true")).content)
            wait_s = max(interval_s, _LISTING_DUTY * (time.monotonic() - started))
        hardware = await counters.read()

        # Another write within the stamp's second does not move it, so each stamp is reported again after that.
        due = look_again_at is not None and started >= look_again_at
        if pkeys != last_pkeys and stamp.get("last_updated"):
            look_again_at = time.monotonic() + _STAMP_RESOLUTION_S
        elif due:
            look_again_at = None

        if hardware != last_hardware:
            yield Change.HARDWARE
        elif pkeys != last_pkeys or due:
            yield Change.PARTITIONS
        last_pkeys, last_hardware = pkeys, hardware
        await asyncio.sleep(wait_s)
