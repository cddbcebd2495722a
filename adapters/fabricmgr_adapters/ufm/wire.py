"""What UFM's replies have in common. Every function here raises `ValueError` for a reply that it cannot trust."""

import asyncio
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from fabricmgr.domain.devices import Cause, Member, Unreachable

T = TypeVar("T")

_GUID = re.compile(r"(?:0x)?0*([0-9a-f]{1,16})", re.IGNORECASE)
_INLINE_BYTES = 64 * 1024  # about a millisecond of parsing


class _Page(msgspec.Struct):
    data: list[msgspec.Raw]
    total_resources: int | None = None
    filtered_resources: int | None = None


def guid(text: str) -> Member:
    if not (match := _GUID.fullmatch(text)):
        raise ValueError("a GUID is not a 64-bit hexadecimal number")
    return "0x" + match[1].lower().zfill(16)


def rows(body: bytes, row: type[T]) -> Iterator[T]:
    """A list's rows, paged or not. Each is decoded alone, so that a long list never holds the GIL for long."""
    reply: list[msgspec.Raw] | _Page = msgspec.json.decode(body, type=list[msgspec.Raw] | _Page)
    if isinstance(reply, _Page):
        expected = reply.total_resources if reply.filtered_resources is None else reply.filtered_resources
        if len(reply.data) < (expected or 0):
            raise ValueError(f"it holds only {len(reply.data)} of {expected} rows")
        reply = reply.data
    return map(msgspec.json.Decoder(row).decode, reply)


async def parse(what: str, parser: Callable[..., T], *bodies: bytes) -> T:
    """Run a parser, off the event loop if the replies are long."""
    if any(body[:64].lstrip().startswith(b"<") for body in bodies):
        why = f"UFM sent a web page in place of {what}; check its address and our credentials"
        raise Unreachable(why, cause=Cause.CREDENTIALS)
    try:
        if sum(map(len, bodies)) > _INLINE_BYTES:
            return await asyncio.to_thread(parser, *bodies)
        return parser(*bodies)
    except (ValueError, msgspec.DecodeError) as error:
        raise Unreachable(f"UFM's reply with {what} is malformed: {str(error)[:120]}") from None
