"""Ask a UFM, by reads alone, the questions that the driver is built never to depend on."""

import re
from collections.abc import Mapping

import msgspec

from fabricmgr.domain.dialects import Answer
from fabricmgr_adapters.ufm.rest import Rest
from fabricmgr_adapters.ufm.watch import NOT_OFFERED
from fabricmgr_adapters.ufm.wire import guid, parse, rows


class _Link(msgspec.Struct, gc=False):
    source_guid: str
    destination_guid: str
    width: str | None = None


class _System(msgspec.Struct, gc=False):
    guid: str


async def ask(rest: Rest, pkey_path: str, links_path: str, switches_path: str) -> Mapping[str, Answer]:
    """`pkey_path` is that of a PKey that does not exist."""
    absent = await rest.get(pkey_path, allow=(404,))
    stamp = await rest.get("/resources/pkeys/last_updated", allow=NOT_OFFERED)
    links, switches = await rest.get(links_path), await rest.get(switches_path)
    return {
        "absent_pkey": Answer(
            "empty" if absent.is_success else "404", f"A PKey that does not exist reads as HTTP {absent.status_code}."
        ),
        "last_updated": await parse("its change stamp", _stamp, stamp.content if stamp.is_success else b"{}"),
        **await parse("the links", _links, links.content, switches.content),
    }


def _stamp(body: bytes) -> Answer:
    reply = msgspec.json.decode(body, type=dict[str, object])
    if "last_updated" not in reply:
        return Answer("absent", "It has no change stamp for PKeys, so their whole list is polled.")
    if reply["last_updated"] is None:
        return Answer("null", "The PKeys' change stamp is null.")
    if re.search(r":\d\d\.\d", str(reply["last_updated"])):
        return Answer("microseconds", "The PKeys' change stamp has fractions of a second.")
    return Answer("seconds", "The PKeys' change stamp has whole seconds, so two changes can share one.")


def _links(links_body: bytes, switches_body: bytes) -> dict[str, Answer]:
    links, switches = list(rows(links_body, _Link)), {guid(each.guid) for each in rows(switches_body, _System)}
    if not (width := next((link.width for link in links if link.width), None)):
        prefix = Answer(None, "No link has a width.")
    elif width.startswith("IB_"):
        prefix = Answer("IB_", "A link's width is written as IB_4x.")
    else:
        prefix = Answer("none", "A link's width is written as 4x.")
    loose = sum(switches.isdisjoint((guid(link.source_guid), guid(link.destination_guid))) for link in links)
    return {
        "link_width_prefix": prefix,
        "switchless_link": Answer("some", f"Links with a switch at neither end are left out: it lists {loose}.")
        if loose
        else Answer("none", "Every link has a switch at one end at least."),
    }
