"""Clients that change tenants at random, through whichever replica answers, and note what they are told."""

import asyncio
import itertools
from collections import defaultdict
from dataclasses import dataclass, field

import httpx

from tests.chaos.ledger import Finding

KINDS = {"allocate": 35, "release": 30, "set": 30, "delete": 5}
FORMS = {"plain": 45, "keyed": 25, "async": 10, "async, keyed": 10, "keyed, sent twice at once": 10}
MOST_GPUS = 12


@dataclass
class Request:
    method: str
    path: str
    after: frozenset
    body: dict | None = None
    params: dict = field(default_factory=dict)


class Client:
    """It has one tenant at a time and one request open, so it always knows what that tenant should have."""

    def __init__(self, name, rng, site, http, balancer, ledger):
        self._names = (f"{name}_{number}" for number in itertools.count())
        self._rng, self._http, self._balancer, self._ledger = rng, http, balancer, ledger
        self._racks = {
            rack["name"]: [(node["name"], index) for node in rack["nodes"] for index in range(len(node["hcas"]))]
            for rack in site["racks"]
        }
        self._tenant, self._gpus = None, frozenset()

    async def run(self, stop):
        while not stop.is_set():
            if self._tenant is None:
                await self._create()
            await self._change()

    async def _create(self):
        self._tenant, self._gpus = next(self._names), frozenset()
        await self._insist("POST", "/tenants", json={"name": self._tenant})
        self._ledger.note(self._tenant, self._gpus)

    async def _change(self):
        ledger, request, form = self._ledger, self._choose(), self._weighted(FORMS)
        if any(node in ledger.set_aside for node, _ in self._gpus | request.after):
            await asyncio.sleep(0.1)
            return
        ledger.note(self._tenant, self._gpus, request.after)
        operation, refusal = await self._submit(request, form)
        while operation and operation["state"] == "running":
            await asyncio.sleep(0.05)
            reply = await self._insist("GET", f"/operations/{operation['id']}")
            assert reply.is_success, f"operation {operation['id']} was accepted and is gone: {reply.text}"
            operation = reply.json()
        succeeded = operation and operation["state"] == "succeeded"
        if operation:
            ledger.operations[operation["id"]] = operation["state"]
            if operation["state"] not in ("succeeded", "rolled_back"):
                ledger.rolling_back[operation["id"]] = self._tenant, self._gpus, request.after
            ledger.forms[f"{operation['kind']}, {form}"] += 1
        if succeeded:
            ledger.outcomes["succeeded" if request.after != self._gpus else "succeeded, with nothing to change"] += 1
            self._gpus = request.after
        else:
            ledger.outcomes[f"undone: {operation['error']['code']}" if operation else f"refused: {refusal}"] += 1
        ledger.note(self._tenant, self._gpus)
        if succeeded and request.method == "DELETE":
            ledger.deleted.add(self._tenant)
            self._tenant = None
        elif not succeeded:
            await asyncio.sleep(0.5 if refusal == "device_unavailable" else 0.1)

    async def _submit(self, request, form):
        """The operation that the request started, or else the reason that it started none."""
        headers = {"Prefer": "respond-async"} if "async" in form else {}
        headers |= {"Idempotency-Key": f"{self._rng.getrandbits(64):x}"} if "keyed" in form else {}
        send = self._insist if "keyed" in form else self._try
        options = {"json": request.body, "params": request.params, "headers": headers}
        copies = 2 if "twice" in form else 1
        replies = await asyncio.gather(*(send(request.method, request.path, **options) for _ in range(copies)))
        bodies = [reply.json() for reply in replies if reply and reply.content]
        started = [each for body in bodies if "state" in (each := body.get("operation") or body)]
        if len({operation["id"] for operation in started}) > 1:
            self._ledger.findings.append(Finding("ran twice", f"one key started two operations: {started}"))
        if started:
            return started[0], None
        if len(bodies) == copies and all(reply.status_code != 500 for reply in replies):
            return None, bodies[0]["code"]
        if None in replies:
            await asyncio.sleep(0.3)  # a dead server's last commit may still be on its way
        return await self._unknown_operation(), "no server or database"

    async def _unknown_operation(self):
        """The tenant's latest operation, if no answer has told of it."""
        history = (await self._insist("GET", "/operations", params={"tenant": self._tenant})).json()["items"]
        latest = [each for each in history if each["kind"] != "rewire"][:1]  # Those are the operator's.
        return next((each for each in latest if each["id"] not in self._ledger.operations), None)

    async def _try(self, method, path, **options):
        """None if nobody can say what came of it."""
        try:
            reply = await self._http.request(method, f"{self._balancer.pick()}/api/v1{path}", **options)
        except httpx.TimeoutException:
            raise
        except httpx.TransportError:
            return None
        if reply.status_code in (400, 500):
            self._ledger.findings.append(Finding("bad answer", f"{method} {path}: {reply.text}"))
        return None if reply.status_code == 503 and reply.json()["code"] == "database_unavailable" else reply

    async def _insist(self, method, path, **options):
        while (reply := await self._try(method, path, **options)) is None:
            await asyncio.sleep(0.1)
        return reply

    def _choose(self):
        path, gpus, kind = f"/tenants/{self._tenant}", self._gpus, self._weighted(KINDS)
        if not gpus or (kind == "allocate" and len(gpus) < MOST_GPUS):
            more = self._wanted()
            return Request("POST", f"{path}/allocate", gpus | more, _body(more))
        params = {"abandon": list(self._racks)} if self._rng.random() < 0.1 else {}
        if kind == "delete":
            return Request("DELETE", path, frozenset(), params=params | {"force": True})
        fewer = self._unwanted()
        if kind == "set":
            after = gpus - fewer | self._wanted()
            return Request("PUT", f"{path}/gpus", after, _body(after))
        return Request("POST", f"{path}/release", gpus - fewer, _body(fewer), params)

    def _wanted(self):
        """Mostly free GPUs, and the first of them, so that what one tenant has just left is what the next one takes."""
        rng = self._rng
        taken = self._ledger.spoken_for() if rng.random() < 0.95 else set()
        chosen = []
        for rack in rng.sample(list(self._racks.values()), rng.choice([1, 1, 2])):
            free = [gpu for gpu in rack if gpu not in taken] or rack
            start = int(len(free) * rng.random() ** 1.5)
            chosen += free[start : start + rng.randint(1, 4)]
        return frozenset(chosen)

    def _unwanted(self):
        """A whole rack's share as often as not, so that partitions and PKeys come and go."""
        rng = self._rng
        if rng.random() < 0.5:
            return rng.choice([share for rack in self._racks.values() if (share := self._gpus.intersection(rack))])
        return frozenset(rng.sample(sorted(self._gpus), rng.randint(1, len(self._gpus))))

    def _weighted(self, weights):
        return self._rng.choices(list(weights), weights.values())[0]


def _body(gpus):
    nodes = defaultdict(list)
    for node, index in sorted(gpus):
        nodes[node].append(index)
    return {"gpus": [{"node": node, "indices": indices} for node, indices in nodes.items()]}
