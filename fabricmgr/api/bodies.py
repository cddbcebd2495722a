"""Read a request's body within bounds on memory, and away from the event loop if it is large."""

import asyncio
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from fabricmgr.api.visits import MIB, SMALL_BYTES
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected, some
from fabricmgr.models.base import MAX_FIELDS, MAX_VALUES

T = TypeVar("T")

MAX_INFLATED_BYTES = 48 * MIB  # a hostlist at its limit, with the longest names
MAX_FORM_FIELDS = 10_000
_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[^\s,:"\[\]{}]++', re.DOTALL)
_PARSER = ThreadPoolExecutor(1, "bodies")  # One at a time, since a body grows many times over as it is parsed.


async def parsed(parse: Callable[[bytes], T], body: bytes) -> T:
    if len(body) <= SMALL_BYTES:
        return parse(body)
    return await asyncio.get_running_loop().run_in_executor(_PARSER, parse, body)


def from_json(body: bytes) -> Any:
    if len(body) > MIB and b"\0" in body:  # UTF-16 could hide its values from the count.
        raise Rejected("invalid_request", "A body of over 1 MiB must be JSON in UTF-8.")
    if len(body) > MAX_VALUES and next(islice((True for _ in _VALUE.finditer(body)), MAX_VALUES, None), False):
        raise Rejected("too_large", ForAnyone(f"A body is limited to {MAX_VALUES:,} keys and values."))
    try:
        return json.loads(body, object_pairs_hook=_fields)
    except (ValueError, RecursionError) as error:
        raise Rejected("invalid_request", ForAnyone(f"The body is not JSON: {error}.")) from None


def _fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_FIELDS:
        raise Rejected("invalid_request", ForAnyone(f"An object in the body has over {MAX_FIELDS} fields."))
    if len(fields := dict(pairs)) < len(pairs):
        twice = (ascii(name[:80]) for name, count in Counter(name for name, _ in pairs).items() if count > 1)
        raise Rejected("invalid_request", ForAnyone(f"The body gives the field {some(twice)} twice."))
    return fields


def from_form(body: bytes) -> list[tuple[str, str]]:
    """Litestar's own parser keeps the last thousand bodies, with any tokens in them."""
    if len(body) > MIB:  # Decoding takes some seventy times its size. A page sends a file as multipart.
        raise Rejected("too_large", ForAnyone("A URL-encoded form is limited to 1 MiB."))
    try:
        return parse_qsl(body.decode(errors="replace"), keep_blank_values=True, max_num_fields=MAX_FORM_FIELDS)
    except ValueError:
        raise Rejected("too_large", ForAnyone(f"A form is limited to {MAX_FORM_FIELDS:,} fields.")) from None


def inflate(body: bytes) -> bytes:
    inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
    try:
        content = inflater.decompress(body, MAX_INFLATED_BYTES + 1)
    except zlib.error as error:
        raise Rejected("invalid_request", f"The body is not gzip: {error}.") from None
    if len(content) > MAX_INFLATED_BYTES:
        raise Rejected("too_large", f"A compressed body is limited to {MAX_INFLATED_BYTES // MIB} MiB once unpacked.")
    if not inflater.eof or inflater.unused_data:
        raise Rejected("invalid_request", "The body is not one whole gzip stream.")
    return content
