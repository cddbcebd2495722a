"""What one greedy tenant costs an operator."""

import asyncio
import multiprocessing
import statistics
from collections import Counter
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import uvloop

from benchmarks.allocation import across
from benchmarks.measures import ratio

COSTLY_BODY = b'{"gpus":[' + b",".join([b"{}"] * 349_000) + b"]}"
FLOODS = {
    "64 GPU lists": (64, "GET /api/v1/gpus", b""),
    "100 audits": (100, "GET /api/v1/audit", b""),
    "64 dry runs": (64, "POST /api/v1/tenants/wide_0/allocate?dry_run=true", b'{"count":4}'),
    "8 bodies of 1 MiB": (8, "POST /api/v1/tenants/wide_0/allocate", COSTLY_BODY),
}
_WARM_UP_S = 2  # by when the tenant has spent the time that it may take in a burst


async def flood(lab):
    """The two-rack allocation at zero latency while a tenant keeps requests in flight, against just before and after.

    The tenant has 160 GPUs, runs in a process of its own, and ignores `Retry-After`. On the largest fleet.
    """
    fleet = await lab.fleet(lab.sizes[-1])
    tenant, greedy = await fleet.new_tenant(), await fleet.api.headers_for("tenant_admin", "wide_0")

    async def samples(count):
        return [await fleet.allocation_s(tenant, *across(2)) for _ in range(count)]

    count = lab.scaled(400, 30)
    await samples(3)
    before = await samples(count // 2)
    for name, (at_once, line, body) in FLOODS.items():
        head = f"{line} HTTP/1.1\r\nAuthorization: {greedy['Authorization']}\r\nContent-Length: {len(body)}\r\n\r\n"
        async with _flooding(urlsplit(fleet.server.url).port, head.encode() + body, at_once) as statuses:
            await asyncio.sleep(_WARM_UP_S)
            during = await samples(count)
        after = await samples(count // 2)
        calm, before = before + after, after
        answers = ", ".join(f"{number} of {status}" for status, number in sorted(statuses.items()))
        yield ratio(
            f"Allocation beside {name}, among {fleet} ({answers})", *map(statistics.median, (during, calm)), 1.5
        )
        yield ratio("The same at p99", *map(_p99, (during, calm)), 3)


def _p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[98]


@asynccontextmanager
async def _flooding(port, request, at_once):
    """Gives the count of each status that the tenant got, which is filled in at the end."""
    forks, statuses = multiprocessing.get_context("forkserver"), Counter()
    ours, theirs = forks.Pipe()
    process = forks.Process(target=_run, args=(port, request, at_once, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        await asyncio.to_thread(ours.recv)
        yield statuses
        ours.send("stop")
        statuses.update(await asyncio.to_thread(ours.recv))
    finally:
        process.kill()
        process.join()


def _run(port, request, at_once, pipe):
    statuses = Counter()

    async def repeat():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while True:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            statuses[int(head.split()[1])] += 1

    async def until_stopped():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(repeat()) for _ in range(at_once)]
            pipe.send("started")
            await asyncio.to_thread(pipe.recv)
            for task in tasks:
                task.cancel()
        pipe.send(statuses)

    uvloop.run(until_stopped())
