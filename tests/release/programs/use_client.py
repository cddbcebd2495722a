"""With `fill FILE`, give a site some history through the client. Then print all of its records that do not age."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from fabricmgr.client import ApiError, Client
from fabricmgr.models import sitefile


def wait_until_ready(client):
    deadline = time.monotonic() + 60
    while True:
        with suppress(ApiError):
            if all(each.state == "ready" for each in [*client.racks(), *client.subnets()]):
                return client.switches("compute")
        assert time.monotonic() < deadline, "The site did not become ready."
        time.sleep(0.2)


def fill(client, site_file):
    client.apply_site(sitefile.load(Path(site_file).read_bytes()))
    wait_until_ready(client)
    client.create_tenant("blue", labels={"team": "a"}, gpu_limit=64)
    client.create_tenant("gold", pkey_policy="always")
    client.create_tenant("gone")
    client.allocate("gold", "r02-n01:0-1")
    client.allocate("gone", count=4)
    client.delete_tenant("gone", force=True)
    client.cordon("r02-n09", reason="fan")
    client.create_token("ci", "tenant", tenant="blue")


def dump(each, *only):
    return each.model_dump(mode="json", include=set(only) or None)


with Client() as client:
    if sys.argv[1:]:
        fill(client, sys.argv[2])
    fabric = wait_until_ready(client)
    # Against the same database, every later run is a retry of the first.
    first = client.allocate("blue", "r00-n[01-02] r01-n01", idempotency_key="first")
    tenants = list(client.tenants())
    records = {
        "retried": str(first.id),
        "site": dump(client.site().document),
        "tenants": [dump(each, "id", "name", "labels", "pkey_policy", "gpu_limit", "gpus", "pkey") for each in tenants],
        "partitions": [dump(part, "device", "kind", "id", "name", "size") for t in tenants for part in t.partitions],
        "operations": [dump(each) for each in client.operations()],
        "gpus": [dump(each, "node", "index", "state", "tenant") for each in client.gpus()],
        "tokens": [dump(each, "id", "name", "role", "tenant") for each in client.tokens()],
        "cordons": dump(client.maintenance(), "cordons"),
        "switches": dump(fabric, "links", "switches"),
        "events": [dump(each) for each in client.events()],
        "followed": next(client.follow_events(0)).id,
    }
print(json.dumps(records))
