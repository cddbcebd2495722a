"""Read each device's certificates in the background, so that a scrape can tell when they expire and call no device."""

import asyncio
from urllib.parse import urlsplit

from fabricmgr import certificates
from fabricmgr.control.replica.process import Replica
from fabricmgr.settings import SettingsError
from fabricmgr.store.evidence import certificates as stored
from fabricmgr.store.evidence.certificates import Due

SCHEMES = tuple(certificates.SETTINGS)
_AT_ONCE = 16


async def check_due(replica: Replica) -> None:
    while True:
        async with replica.database.statements() as db:
            due = await stored.claim_due(db, SCHEMES, _AT_ONCE)
        if not due:
            return
        await asyncio.gather(*(_check(replica, each) for each in due))


async def _check(replica: Replica, due: Due) -> None:
    kind = "AGENT" if due.endpoint == "witness" else certificates.SETTINGS[urlsplit(due.url).scheme]
    try:
        secrets = replica.settings.secrets(due.credentials)
    except SettingsError:
        return  # The device is unavailable for it, and says why.
    credentials = secrets.for_rack() if kind == "NVLINK" else secrets.for_subnet()
    if found := await certificates.relied_on(due.url, due.server_name, credentials, kind):
        first = min(found, key=lambda each: each.ends)
        async with replica.database.statements() as db:
            await stored.record(db, due, first.what, first.ends, whole=any(each.presented for each in found))
