"""A site with one of everything, so that a call to any route finds something to answer with."""

import json
from itertools import pairwise

from tests.support.api import ok
from tests.support.reserving import day, reserve


async def furnish(api):
    """Returns a real value for the parameter that follows each word of a path."""
    ok(await api.allocate("gold", "r00-n02", "r01-n02"))
    operation = ok(await api.allocate("blue", "r00-n01", "r01-n01"))
    reservation = ok(await reserve(api, "blue", day(1), day(2), "r02-n01"))
    planned = {"racks": ["rack00"], "starts_at": day(3), "ends_at": day(4), "reason": "firmware"}
    window = ok(await api.post("/maintenance/windows", json=planned))
    token = ok(await api.post("/tokens", json={"name": "spare", "role": "viewer"}))
    ok(await api.post("/node-health", json={"node": "r00-n02", "source": "dcgm", "healthy": False}))
    return {
        "tenants": "blue",
        "racks": "rack00",
        "subnets": "compute",
        "nodes": "r00-n01",
        "inventory": "r00-n01",
        "operations": operation["id"],
        "reservations": reservation["id"],
        "windows": window["id"],
        "tokens": token["id"],
    }


def real_parameters(path, real):
    """The values in `real` for the parameters of a path such as /tenants/{name}, as far as it has them."""
    words = path.split("/")
    return {word[1:-1]: real[kind] for kind, word in pairwise(words) if "{" in word and kind in real}


async def save_document(api, file):
    file.write_text((await api.get(f"{api.url}/schema/openapi.json")).text)
    return json.loads(file.read_text())


def operations_of(document):
    return [(method.upper(), path, each) for path, item in document["paths"].items() for method, each in item.items()]
