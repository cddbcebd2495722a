"""What Schemathesis does to each request before it is sent. It loads this file in its own process."""

import json
import os
from contextlib import suppress
from itertools import count, cycle
from urllib.parse import urlsplit

import schemathesis

from tests.consumers.furnished import real_parameters

GIVEN = json.loads(os.environ["FUZZ_GIVEN"])
REAL = GIVEN["real"]
FIELDS = {
    "tenant": "blue",
    "node": "r00-n01",
    "spare": "r02-n05",
    "rack": "rack00",
    "racks": "rack02",
    "device": "rack01",
}
TURNS = cycle([True, True, True, True, False])  # Most requests get real names, and so get past a 404.
_PATHS = count()


@schemathesis.hook
def before_call(context, case, kwargs):
    with_real_names = next(TURNS)
    if with_real_names and case.path_parameters:
        case.path_parameters |= real_parameters(case.path, REAL)
    case.query = rewritten(case.query, "", with_real_names)
    case.body = rewritten(case.body, "", with_real_names)


@schemathesis.hook
def after_call(context, case, response):
    with open(GIVEN["log"], "a") as log:
        print(case.method, case.path, response.status_code, file=log)


def rewritten(value, field, with_real_names):
    """The value with every address in it, under any field, replaced by one of the test's own listener."""
    if isinstance(value, dict):
        return {name: rewritten(each, name, with_real_names) for name, each in value.items()}
    if isinstance(value, list):
        return [rewritten(each, field, with_real_names) for each in value]
    if not isinstance(value, str):
        return value
    if names_a_host(value):
        return f"{'grpc' if field == 'controller' else 'http'}://{GIVEN['listener']}/{next(_PATHS)}"
    return FIELDS.get(field, value) if with_real_names and value.isalnum() and value.isascii() else value


def names_a_host(text):
    with suppress(ValueError):
        return bool(urlsplit(text.strip()).netloc)
    return False  # The server cannot read it as an address either.
