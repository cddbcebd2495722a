"""How to fill in each form of the console, on the site of `tests/ui/troubled.py`."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fabricmgr.models.maintenance import RESTORED
from tests.support.api import ok


@dataclass(frozen=True)
class Recipe:
    page: str
    action: str  # the route that the form is sent to
    good: dict  # by field: text, True to tick, a list of the values to tick, or a function of the simulator
    bad: dict  # one field. It is empty for a form that has only boxes to tick, which is then sent with none ticked
    event: str | None  # what the form causes, once
    press: str | None = None  # its button, if that is not its first
    role: str = "admin"
    prepare: Callable[..., Awaitable] | None = None  # is given the API and the simulator before the page opens
    reveal: str | None = None  # the button that brings the form up


def file(text):
    return {"name": "site.yaml", "mimeType": "text/plain", "buffer": text.encode()}


def days(count):
    """That many days from now, as a field for a date and time takes it."""
    return f"{datetime.now(UTC) + timedelta(days=count):%FT%R}"


def _site(sim):
    return json.dumps(sim.site | {"require_wipe": True, "share_nodes": False})


def _recabled(sim):
    return "\n".join(" ".join(ports) for ports in reversed(sim.site["racks"][0]["nodes"][9]["hcas"]))


async def _view_only_rack(api, sim):
    site = await api.read("/site")
    spare = {"name": "hgx", "nodes": [{"name": "hgx-1", "hcas": [["0x1"]]}]}
    ok(await api.put("/site", json=site | {"racks": [*site["racks"], spare]}))


async def _restored(api, sim):
    ok(await api.post("/pause", json={"reason": RESTORED}))
    await sim.delete_pkey("compute", "0x20")  # No side can be taken for GPUs that are in someone else's PKey.
    await sim.remove_gpus("rack00", (await api.read("/tenants/blue"))["partitions"][0]["id"], ["r00-n02"])


RECIPES = {
    "allocate": Recipe(
        "/allocate",
        "/changes/preview",
        {"tenant": "blue", "gpus": "r00-n[03-04]"},
        {"segment": "99"},
        "operation.succeeded",
    ),
    "release": Recipe(
        "/release?tenant=gold", "/changes/preview", {"gpus": "r02-n01"}, {"abandon": "rack 9!"}, "operation.succeeded"
    ),
    "resize": Recipe(
        "/allocate", "/changes/preview", {"count": "4"}, {"count": "0"}, "operation.succeeded", role="tenant_admin"
    ),
    "new tenant": Recipe(
        "/tenants", "/tenants", {"name": "teal", "description": "New"}, {"name": "BLUE"}, "tenant.created"
    ),
    "edit": Recipe(
        "/tenants/blue/edit",
        "/tenants/*",
        {"description": "Mine", "labels": "a=b"},
        {"labels": "team"},
        "tenant.updated",
    ),
    "delete": Recipe(
        "/tenants/blue/delete", "/tenants/*/delete", {"typed": "blue"}, {"typed": "gold"}, "tenant.deleted"
    ),
    "replace": Recipe(
        "/tenants/blue/replace",
        "/tenants/*/replace",
        {"node": "r00-n02", "spare": "r00-n05", "reason": "Xid 79"},
        {"spare": "r02-n99"},
        "operation.succeeded",
    ),
    "token": Recipe("/tokens", "/tokens", {"name": "ci", "days": "30"}, {"days": "99999"}, "token.issued"),
    "tenant's token": Recipe("/tenants/blue", "/tokens", {"name": "ci"}, {"name": "two words"}, "token.issued"),
    "cordon": Recipe(
        "/cordon",
        "/cordon",
        {"gpus": "r00-n01", "racks": "rack01", "reason": "Leak"},
        {"racks": "rack9"},
        "maintenance.cordoned",
    ),
    "pause": Recipe(
        "/pause", "/pause", {"device": "rack00", "reason": "Firmware"}, {"reason": " "}, "maintenance.paused"
    ),
    "wipe": Recipe("/wiped", "/wiped", {"gpus": "r00-n09"}, {"gpus": "r00-n[09"}, "maintenance.wiped"),
    "take back": Recipe(
        "/nodes/r00-n10",
        "/nodes/*",
        {"ports": _recabled},
        {"ports": "0xa1\nzz"},
        "maintenance.uncordoned",
    ),
    "reserve": Recipe(
        "/reservations/new",
        "/reservations/new",
        {"tenant": "blue", "unit": ["gpus"], "amount": "r01-n08", "starts_at": days(9), "ends_at": days(12)},
        {"amount": "r01-n[08"},
        "reservation.booked",
    ),
    "extend": Recipe(
        "/reservations/1", "/reservations/*", {"ends_at": days(40)}, {"ends_at": days(1)}, "reservation.changed"
    ),
    "window": Recipe(
        "/maintenance/windows/new",
        "/maintenance/windows/new",
        {"racks": "rack01", "starts_at": days(2), "ends_at": days(3), "reason": "Firmware"},
        {"ends_at": days(1)},
        "window.scheduled",
    ),
    "failed tray": Recipe(
        "/repairs/report",
        "/repairs/report",
        {"node": "r00-n02", "reason": "Xid 79"},
        {"node": "r00-n99"},
        "node.unhealthy",
    ),
    "site file": Recipe(
        "/site", "/site", {"file": lambda sim: file(_site(sim))}, {"file": file("racks: [")}, "site.applied"
    ),
    "manage": Recipe("/site/manage", "/site/manage", {"device": ["hgx"]}, {}, "site.applied", prepare=_view_only_rack),
    "discover": Recipe("/site/draft", "/site/discover", {"controllers": "\n"}, {"ufms": "ufm one"}, None),
    "draft": Recipe(
        "/site/draft",
        "/site/draft",
        {"draft": _site},
        {"draft": "racks:\n- nme: a"},
        "site.applied",
        press="Preview the changes",
        reveal="Discover",
    ),
    "adoption": Recipe(
        "/adoption", "/adoption", {"name-rack01-77": "vendor"}, {"name-rack01-77": "two words"}, "tenant.created"
    ),
    "recovery": Recipe(
        "/recovery", "/recovery", {"tenant": ["blue"], "side": ["database"]}, {}, "recovery.decided", prepare=_restored
    ),
    "resume": Recipe("/recovery", "/resume", {"force": True}, {}, "maintenance.resumed", prepare=_restored),
}

# The routes that take a POST from something other than a form on a page of the crawl.
OTHERWISE = {
    "/changes": "the button under the plan, which the recipes for /changes/preview press",
    "/cordon/tenants": "follows the fields of /cordon",
    "/pause/tenants": "follows the fields of /pause",
    "/racks/*/trust": "a button, which only a controller with a new identity brings up",
    "/repairs/resume": "a button, which only repairs that have stopped bring up",
    "/repairs/withdraw": "a button, which only a report on a node brings up",
    "/sign-in": "holds nothing but a secret, which must not be kept",
    "/webhooks/resume": "a button, which only a receiver that has stopped brings up",
}
