"""Each stated limit, at its size and just past it, in a real server whose memory is capped."""

import asyncio
import gzip
import json
import resource
import socket
import ssl
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import httpx
import psutil
import pytest
import trustme

from fabricmgr.api.bodies import MAX_FORM_FIELDS, MAX_INFLATED_BYTES
from fabricmgr.client import ApiError, Client, InvalidInput
from fabricmgr.domain.cabling import MAX_ABSENT_CABLES
from fabricmgr.domain.errors import Rejected
from fabricmgr.domain.ibnetdiscover import MAX_DEVICES, MAX_PORTS
from fabricmgr.domain.sheets import MAX_ROWS
from fabricmgr.models import sitefile
from fabricmgr.models.base import MAX_FIELDS, MAX_VALUES
from fabricmgr.models.site import MAX_DOCUMENT_BYTES
from tests.support.api import ADMIN_TOKEN, Api, ok, problem
from tests.support.processes import Process
from tests.ui.visitor import Visitor

pytestmark = pytest.mark.slow
MIB = 1024 * 1024
ROOM = (1100 - 485) * MIB  # what the sizing guide names, less what a server with 1,400 racks takes at rest
RING = 64  # ports of each switch in the made-up fabric


def peak(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


@pytest.fixture
async def capped(database_url, sim):
    """A server that is killed, as in a container, once it has grown by more than `ROOM`."""
    async with Process("serve", database_url=database_url, ufm_token=sim.token) as server, Api(server.url) as api:
        api.timeout = 280
        await api.set_up(sim.site)
        at_rest = psutil.Process(server.pid).memory_info().rss

        async def watch():
            while (grown := peak(server.pid) - at_rest) <= ROOM:
                await asyncio.sleep(0.1)
            await server.kill()
            pytest.fail(f"the server grew by {grown // MIB} MiB")

        watcher = asyncio.create_task(watch())
        yield api
        if watcher.done():
            await watcher
        watcher.cancel()
        print(f"The server grew by {(grown := peak(server.pid) - at_rest) // MIB} MiB.")
        assert grown <= ROOM


async def meanwhile(api, request):
    """The request's reply. An allocation must begin and end while the server works on it."""
    running, served = asyncio.create_task(request), 0
    while not (await asyncio.wait([running], timeout=1))[0]:
        ok(await api.allocate("gold", "r01-n01"))
        served += not running.done()
        ok(await api.set("gold"))
    assert served
    return running.result()


def padded(content, size, filler=b" "):
    assert len(content) <= size
    return content.ljust(size, filler)


def ring(switches):
    """The cables of switches in a ring, each of which reaches the 32 after it."""
    half = RING // 2
    return ((n, port, (n + port) % switches, port + half) for n in range(switches) for port in range(1, half + 1))


def capture(ports, host_guid):
    """A ring of switches, and as many hosts on the first switch as make up the number of ports."""
    switches, half = (ports - 2) // RING, RING // 2
    guids = [host_guid[2:], *(f"a{n:015x}" for n in range(1, (ports - switches * RING) // 2))]
    lines = []
    for n in reversed(range(switches)):
        lines.append(f'Switch\t65 "S-{n + 1:016x}"\t\t# "MF0;sw{n}:MQM9700/U1" enhanced port 0 lid 1 lmc 0')
        for port in range(1, RING + 1):
            peer, there = ((n + port), port + half) if port <= half else (n - port + half, port - half)
            lines.append(f'[{port}]\t"S-{peer % switches + 1:016x}"[{there}]\t\t# "sw" lid 15000 4xNDR')
    lines += [f'[{port}]\t"H-{guid}"[1]({guid})\t\t# "host" lid 7 4xNDR' for port, guid in enumerate(guids, RING + 1)]
    for port, guid in enumerate(guids, RING + 1):
        lines += [f'Ca 1 "H-{guid}" # "host \N{ROCKET}"', f'[1]({guid}) "S-{1:016x}"[{port}] # "leaf" 4xNDR']
    return "\n".join([*lines, ""]).encode()


def plan_of_another_fabric(cables):
    rows = (f"x{a},{port},x{b},{there},{'x' * 290}\n" for a, port, b, there in islice(ring(cables), cables))
    return f"device A,port A,device B,port B,\N{ROCKET}\n{''.join(rows)}".encode()


@pytest.mark.timeout(900)
async def test_a_capture_and_a_plan(capped, sim):
    guid = sim.site["racks"][0]["nodes"][0]["hcas"][0][0]
    upload, check = "/subnets/compute/ibnetdiscover", "/subnets/compute/cabling/check"

    async def refusal(request):
        return problem(await request, 400, "invalid_request")["detail"]

    devices = [f'Ca 1 "H-{n:016x}" # "host"\n' for n in range(MAX_DEVICES + 1)]
    assert "No cables" in await refusal(capped.put(upload, content="".join(devices[1:])))
    assert "over 120,000 devices" in await refusal(capped.put(upload, content="".join(devices)))
    assert "over 1,000,000 ports" in await refusal(capped.put(upload, content=capture(MAX_PORTS + 2, guid)))
    assert "Over 200,000" in await refusal(capped.post(check, content=plan_of_another_fabric(MAX_ABSENT_CABLES + 1)))

    content = padded(capture(MAX_PORTS, guid), MAX_DOCUMENT_BYTES)
    assert ok(await meanwhile(capped, capped.put(upload, content=content)))["links"] == MAX_PORTS // 2
    problem(await capped.put(upload, content=content + b" "), 413, "too_large")

    # A plan costs most when every cable in it, and every cable on the fabric, is a fault.
    content = padded(plan_of_another_fabric(MAX_ABSENT_CABLES), MAX_DOCUMENT_BYTES, b"\n")
    report = ok(await meanwhile(capped, capped.post(check, content=content)))
    assert report["counts"] == {"missing": MAX_ABSENT_CABLES, "unexpected": MAX_PORTS // 2}
    problem(await capped.post(check, content=content + b"\n"), 413, "too_large")


async def test_uploads_take_turns(capped):
    content = padded('{"racks": [], "note": "\N{ROCKET}"}'.encode(), MAX_DOCUMENT_BYTES)
    callers = [await capped.headers_for("admin") for _ in range(4)]
    for reply in await asyncio.gather(*(capped.put("/site", content=content, headers=each) for each in callers)):
        assert problem(reply, 400, "invalid_request")["detail"] == "note: unknown field"
    problem(await capped.put("/site", content=content + b" "), 413, "too_large")


async def test_a_site_document(capped, sim):
    def node(n):
        return {"name": f"n{n}", "hcas": [[f"0x{(n * 8 + gpu + 1):016x}"] for gpu in range(8)]}

    racks = [{"name": f"g{g}", "nodes": [node(g * 64 + n) for n in range(64)]} for g in range(MAX_VALUES // 1349 - 1)]
    site = sim.site | {"racks": sim.site["racks"] + racks}  # The present racks stay, since one of them is in use.
    reply = await meanwhile(capped, capped.put("/site?dry_run=true", json=site))
    assert sum(change.startswith("add rack") for change in ok(reply)["changes"]) == len(racks)

    def faulty(values):
        return json.dumps({"racks": [{"name": "g", "nodes": [{}] * (values - 8)}]})

    detail = problem(await capped.put("/site", content=faulty(MAX_VALUES)), 400, "invalid_request")["detail"]
    assert detail == "racks[0].nodes[0].name: Field required"
    problem(await capped.put("/site", content=faulty(MAX_VALUES + 1)), 413, "too_large")
    async with Visitor(capped.url) as visitor:
        visitor.timeout = capped.timeout
        await visitor.sign_in(ADMIN_TOKEN)
        csrf = (await visitor.get("/site")).text.partition('name="csrf" value="')[2].partition('"')[0]
        for values, words in ((MAX_VALUES, "line 1: racks[0].nodes[0].name"), (MAX_VALUES + 1, "keys and values")):
            reply = await visitor.post("/site", data={"csrf": csrf}, files={"file": ("site.yaml", faulty(values))})
            assert words in reply.text


async def test_a_sheet_of_trays(capped):
    async def detail(sheet):
        reply = await capped.post("/site/import", json={"site": {"racks": []}, "sheet": sheet})
        return problem(reply, 400, "invalid_request")["detail"]

    header, row = "rack,host,tray\n", f"nowhere,{'h' * 43},1\n"
    sheet = (header + row * MAX_ROWS).ljust(16 * MIB)
    sheet = sheet.replace(" " * 1000, " " * 999 + "\n")
    assert "is not in the site document" in await detail(sheet)
    assert "at most 16777216 characters" in await detail(sheet + " ")
    assert "limited to 300,000 rows" in await detail(header + "a,b\n" * (MAX_ROWS + 1))
    assert "limited to 300,000 rows" in await detail("a: b\n" * (3 * MIB))


async def test_a_hostlist_and_other_bodies(capped):
    url = "/tenants/blue/allocate"
    with Client(capped.url, ADMIN_TOKEN) as client:
        with pytest.raises(ApiError, match=r"no node called .* and 99995 more"):
            await asyncio.to_thread(client.allocate, "blue", ["rack[000-999]-compute-tray[00-99]:0-7"])
        with pytest.raises(InvalidInput, match="100,000 names"):
            client.allocate("blue", ["n[1-100001]"])

    async def compressed(size, **headers):
        content = gzip.compress(padded(b'{"count": 4}', size), 1)
        return await capped.post(f"{url}?dry_run=true", content=content, headers={"Content-Encoding": "gzip"} | headers)

    tenant = await capped.headers_for("tenant_admin", "blue")
    ok(await compressed(MAX_INFLATED_BYTES))
    problem(await compressed(MAX_INFLATED_BYTES + 1), 413, "too_large")
    problem(await compressed(100, **tenant), 400, "invalid_request")

    costly = padded(b'{"gpus":[' + b",".join([b"{}"] * 349_000) + b"]}", MIB)
    replies = await asyncio.gather(*(capped.post(url, content=costly, headers=tenant) for _ in range(30)))
    assert {reply.status_code for reply in replies} == {400}
    problem(await capped.post(url, content=costly + b" ", headers=tenant), 413, "too_large")
    for fields, words in ((MAX_FIELDS, "unknown field"), (MAX_FIELDS + 1, "over 256 fields")):
        reply = await capped.post(url, json={f"f{n}": 0 for n in range(fields)})
        assert words in problem(reply, 400, "invalid_request")["detail"]

    async with Visitor(capped.url) as stranger:
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        bodies = [padded(b"token=", 64 * 1024 + more, b"x") for more in (0, 1)]
        bodies += [b"token=x" + b"&a" * (MAX_FORM_FIELDS - 1 + more) for more in (0, 1)]
        statuses = [(await stranger.post("/sign-in", content=each, headers=form)).status_code for each in bodies]
        assert statuses == [401, 413, 401, 413]


def test_a_large_scalar_aliased_many_times_is_refused():
    content = f"racks:\n- name: &a {'x' * MIB}\n  nodes: [{'*a, ' * 10_000}]\n".encode()
    with pytest.raises(Rejected, match="line 3: aliases expand to more than 64 MiB"):
        sitefile.load(content)


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


@pytest.mark.parametrize("tls", [False, True])
async def test_silent_sockets_shut_nobody_out(database_url, sim, tmp_path, tls):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    arguments = ["serve", "--tls-cert-file", str(tmp_path / "server.pem")] if tls else ["serve"]
    async with (
        Process(*arguments, database_url=database_url, ufm_token=sim.token, patch=few_files) as server,
        httpx.AsyncClient(base_url=f"{server.url}/api/v1", verify=trust, trust_env=False, timeout=60) as api,
    ):
        api.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        with ExitStack() as stack:
            silent = [
                stack.enter_context(socket.create_connection(("127.0.0.1", api.base_url.port))) for _ in range(300)
            ]
            ok(await api.put("/site", json=sim.site))
            silent[0].settimeout(60)
            assert silent[0].recv(1) == b""
        assert not [line for line in server.lines() if line.get("level") == "error" or "accepted" in line["event"]]
