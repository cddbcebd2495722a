"""Maintenance windows and parked trays in the chaos run. Nothing here comes from the product."""

import asyncio
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx

from tests.chaos.ledger import Finding
from tests.support import parking
from tests.support.api import gpus

WINDOWS = "/maintenance/windows"


class Planner:
    """Plans short windows. Whatever else fails meanwhile, each must begin and end once, and leave nothing behind."""

    def __init__(self, sim, http, balancer):
        self._racks, self._http, self._balancer = sim.site["racks"], http, balancer
        self._answer_s = 0  # A window whose end has passed on arrival is refused, so a slow server gets longer ones.

    def deck(self):
        return {
            "window: a rack, paused": lambda rng: self._plan(rng, device=rng.choice(self._racks)["name"]),
            "window: a tray": lambda rng: self._plan(rng, **gpus(rng.choice(self._racks)["nodes"][0]["name"])),
        }

    async def _plan(self, rng, **target):
        start = datetime.now(UTC) + timedelta(seconds=rng.uniform(0, 0.5))
        end = start + timedelta(seconds=rng.uniform(0.2, 0.8) + self._answer_s)
        body = target | {"starts_at": start.isoformat(), "ends_at": end.isoformat(), "reason": "chaos"}
        with suppress(httpx.TransportError):
            reply = await self._http.post(f"{self._balancer.pick()}/api/v1{WINDOWS}", json=body)
            self._answer_s = min(reply.elapsed.total_seconds(), 5)
            if reply.is_success:
                await asyncio.sleep((end - datetime.now(UTC)).total_seconds())
                return str(target)
        return None


async def leftovers(api, sim, ledger):
    """What is not yet as it should be at rest."""
    found = [Finding("window not ended", str(each)) for each in await api.items(WINDOWS)]
    aside = await api.read("/maintenance")
    found += [Finding("window not ended", str(e)) for e in aside["cordons"] + aside["paused_devices"] if e["window"]]
    logged = Counter(
        (each["data"]["window"], each["type"]) for each in await api.items("/events/history", type="window")
    )
    for window in await api.items(WINDOWS, state="ended"):
        times = logged[window["id"], "window.started"], logged[window["id"], "window.ended"]
        if times != (bool(window["started_at"]), 1):
            found.append(Finding("ran twice", f"window {window['id']} started and ended {times} times"))

    used = {node for held in ledger.holdings().values() for node, _ in held}
    wanted = parking.trays(sim, but=used) if (await api.read("/site")).get("park_idle_trays") else set()
    try:
        if differing := wanted ^ await parking.parked(sim):
            found.append(Finding("parked wrongly", f"at rest: {sorted(differing)}"))
    except (AssertionError, ValueError) as error:
        found.append(Finding("parked wrongly", f"a parking partition is not one whole tray: {error!r}"))
    return found


def misparked(write, ledger):
    """Why one of our writes to a parking partition was wrong, if it was."""
    named = {tuple(gpu) for gpu in write["gpus"]} if write["call"] in ("create", "add") else set()
    if len({node for node, _ in named}) > 1:
        return f"it joins trays: {sorted(named)}"
    for tenant in ledger.tenants():
        if taken := named & ledger.kept(tenant, write["time"], write["time"]):
            return f"{tenant} has {sorted(taken)}"
    return None
