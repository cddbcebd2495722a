"""The UFM driver against a scripted server, for exact requests and for replies that the simulator never gives."""

import asyncio
import json
import shutil
import ssl
from contextlib import aclosing, suppress
from types import SimpleNamespace

import httpcore
import pytest

from fabricmgr.domain.devices import (
    Change,
    Credentials,
    DefaultPKey,
    Endpoint,
    Link,
    LinkEnd,
    OutcomeUnknown,
    Partition,
    PortReading,
    Refused,
    Temporary,
    Unreachable,
)
from fabricmgr_adapters.ufm import Ufm

A, B, LEAF = "0x0200000000000021", "0x02000000000000ab", "0x0200000000000100"
BLUE = Partition(0x101, "blue", frozenset({A}))
HTML = "<html>Sorry</html>"
VERSION, PKEYS, ONE, ADD = (
    "GET /app/ufm_version",
    "GET /resources/pkeys",
    "GET /resources/pkeys/0x101",
    "POST /resources/pkeys/",
)
PORTS, STAMP, COUNTERS = "GET /resources/ports", "GET /resources/pkeys/last_updated", "GET /app/versioning"


def record(*members):
    return {"partition": "blue", "guids": [{"guid": g, "membership": m, "index0": i} for g, m, i in members]}


def port(guid, state="Active", **more):
    peer = {"peer": f"{LEAF[2:]}_2", "peer_node_guid": LEAF[2:]}
    return {"guid": guid, "logical_state": state, "physical_state": "Link Up", "node_description": "t1", **peer, **more}


class Scripted:
    """Answers from `routes`: a body, a status and a body, "hang" or "drop". Anything else is Apache's 404."""

    def __init__(self):
        self.routes = {VERSION: {"ufm_release_version": "6.23.1-6"}, ADD: {}}
        self.requests = []
        self.drivers = []
        self.handlers = []

    async def serve(self, reader, writer):
        self.handlers.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                method, target, _ = first.split()
                headers = dict(line.split(": ", 1) for line in lines)
                body = json.loads(await reader.readexactly(int(headers.get("Content-Length", 0))) or "null")
                route = f"{method} /{target.partition('?')[0].split('/', 2)[2]}"
                self.requests.append(SimpleNamespace(route=route, target=target, headers=headers, body=body))
                answer = self.routes.get(route, (404, HTML))
                if answer == "hang":
                    await reader.read()
                if answer in ("hang", "drop"):
                    break
                status, content = answer if isinstance(answer, tuple) else (200, answer)
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
                writer.write(
                    b"HTTP/1.1 %d X\r\nLocation: /a/b\r\nContent-Length: %d\r\n\r\n%s" % (status, len(content), content)
                )
        writer.close()

    async def start(self, certificate=None, client_ca=None):
        tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certificate:
            certificate.configure_cert(tls)
        if client_ca:
            tls.load_verify_locations(client_ca)
            tls.verify_mode = ssl.CERT_REQUIRED
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0, ssl=tls)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    def driver(self, path="", **options):
        self.drivers.append(Ufm(Endpoint(self.address + path, **options)))
        return self.drivers[-1]

    def count(self, route):
        return sum(request.route == route for request in self.requests)


@pytest.fixture
async def unstarted():
    device = Scripted()
    yield device
    for driver in device.drivers:
        await driver.close()
    device.server.close()
    await asyncio.gather(*device.handlers)


@pytest.fixture
async def device(unstarted):
    await unstarted.start()
    return unstarted


@pytest.mark.parametrize(
    ("answer", "on_write", "on_read", "cause"),
    [
        ((302, ""), Refused, Refused, "redirect"),
        ((400, {"error": "bad s3cret" + "x" * 5000}), Refused, Refused, r"bad \*\*\*"),
        ((401, HTML), Refused, Refused, "UFM_TOKEN"),
        ((403, {}), Refused, Refused, "role"),
        ((404, HTML), Refused, Refused, "404"),
        ((429, HTML), Temporary, Temporary, "busy"),
        ((503, {"error": "sweeping"}), Temporary, Temporary, "sweeping"),
        ((503, HTML), OutcomeUnknown, Unreachable, "stopped"),
        ((500, {}), OutcomeUnknown, Unreachable, "500"),
        ((502, HTML), OutcomeUnknown, Unreachable, "502"),
        ("drop", OutcomeUnknown, Unreachable, "disconnected"),
        ("hang", OutcomeUnknown, Unreachable, "in time"),
    ],
)
async def test_failures(device, answer, on_write, on_read, cause):
    device.routes[ADD] = device.routes[PKEYS] = answer
    wait_s = 0.5 if answer == "hang" else 10
    driver = device.driver(credentials=Credentials(token="s3cret"), read_timeout_s=wait_s, write_timeout_s=wait_s)
    with pytest.raises(on_write, match=cause) as caught:
        await driver.create(BLUE)
    with pytest.raises(on_read, match=cause):
        await driver.partitions()
    assert device.count(ADD) == device.count(PKEYS) == 1
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("answer", ["drop", "hang"])
async def test_a_lost_write_is_in_doubt_without_httpcores_trace_events(device, monkeypatch, answer):
    async def nothing(*_):
        pass

    monkeypatch.setattr(httpcore._trace.Trace, "atrace", nothing)
    device.routes["DELETE /resources/pkeys/0x101"] = answer
    with pytest.raises(OutcomeUnknown):
        await device.driver(write_timeout_s=1).delete(BLUE)
    assert len(device.requests) == 1


async def test_a_write_that_never_got_past_the_handshake_was_not_sent(device, pki):
    address = device.address.replace("http", "https")  # The server waits for a request, and so never answers.
    driver = Ufm(Endpoint(address, Credentials(ca_file=pki.ca_file), write_timeout_s=3))
    device.drivers.append(driver)
    with pytest.raises(Unreachable, match="in time"):
        await driver.delete(BLUE)


@pytest.mark.parametrize("reported", [None, {}, "N/A", {"mtu_limit": "big", "rate_limit": 1, "service_level": 0}])
async def test_a_qos_that_cannot_be_read_hides_no_member(device, reported):
    device.routes[ONE] = record((A, "full", True)) | {"qos_conf": reported}
    [pkey] = (await device.driver().partitions(0x101)).partitions
    assert (pkey.members, pkey.qos) == ({A}, None)


@pytest.mark.parametrize(
    ("address", "cause"),
    [("http://127.0.0.1:{}", "nothing accepts"), ("127.0.0.1:{}", "must be https://"), ("http://[:x", "address")],
)
async def test_no_connection(dead_port, address, cause):
    async with aclosing(Ufm(Endpoint(address.format(dead_port))).changes()) as changes:
        with pytest.raises(Unreachable, match=cause):
            await anext(changes)
    with pytest.raises(Unreachable, match=cause):
        await Ufm(Endpoint(address.format(dead_port))).delete(BLUE)


@pytest.mark.parametrize(
    ("path", "credentials", "prefix", "authorization"),
    [
        ("", Credentials(token="tok\n"), "/ufmRestV3/app", "Basic tok"),
        ("/", Credentials(username="a", password="b"), "/ufmRest/app", "Basic YTpi"),
        ("/ufmRestV2/", Credentials(), "/ufmRestV2/app", None),
    ],
)
async def test_authentication(device, dead_port, monkeypatch, path, credentials, prefix, authorization):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{dead_port}")
    monkeypatch.setenv("no_proxy", "")
    await device.driver(path, credentials=credentials).create(BLUE)
    assert device.requests[0].target.startswith(prefix)
    assert device.requests[0].headers.get("Authorization") == authorization


@pytest.mark.parametrize(("version", "name"), [("6.20.0-1", None), ("6.22.0", "blue"), ("7.0.0", "blue")])
async def test_names_are_used_only_where_they_are_stored(device, version, name):
    device.routes |= {VERSION: {"ufm_release_version": version}, ONE: record()}
    driver = device.driver()
    await driver.add(BLUE, {B})
    flags = {"pkey": "0x101", "guids": [B[2:]], "index0": True, "ip_over_ib": True, "membership": "full"}
    assert device.requests[-1].body == flags | ({"partition_name": name} if name else {})
    assert (await driver.partitions(0x101)).partitions == [Partition(0x101, name)]


async def test_flags_and_spellings(device):
    members = (A[2:], "full", True), ("0X2000000000000AB", "full", False), (LEAF, "limited", True)
    device.routes[PKEYS] = {"0x7fff": record(), "0x01AB": record(*members)}
    assert (await device.driver().partitions()).partitions == [
        Partition(0x1AB, "blue", frozenset({A, B, LEAF}), misflagged=frozenset({B, LEAF}), limited=frozenset({LEAF}))
    ]


@pytest.mark.parametrize(
    "body",
    [
        "",
        HTML,
        '{"0x101": {"guids": [',
        {},
        [],
        {"0x101": {}},
        {"error": "oops"},
        {"0x1": record(("zz", "full", True))},
    ],
)
async def test_a_malformed_list_is_not_empty(device, body):
    device.routes[PKEYS] = body
    with pytest.raises(Unreachable, match="the PKeys"):
        await device.driver().partitions()


async def test_only_ufm_can_say_that_a_pkey_is_absent(device):
    driver = device.driver()
    device.routes[PKEYS] = {"0x101": record()}
    for answer, found in [({}, 0), ((404, {"error": "no such PKey"}), 0), ((404, HTML), 1)]:
        device.routes[ONE] = answer
        assert len((await driver.partitions(0x101)).partitions) == found


async def test_a_rejected_removal_is_judged_by_reading(device):
    driver = device.driver()
    device.routes |= {f"DELETE /resources/pkeys/0x101/guids/{A[2:]}": (400, {}), ONE: record((A, "full", True))}
    with pytest.raises(Refused):
        await driver.remove(BLUE, {A})
    device.routes[ONE] = {}
    with pytest.raises(Temporary):
        await driver.remove(BLUE, {A})


async def test_bad_writes_are_never_sent(device):
    driver = device.driver()
    for write in (
        driver.delete(Partition(0x7FFF, None)),
        driver.add(Partition(0x8101, None), {A}),
        driver.remove(BLUE, {"1/2"}),
        driver.remove(BLUE, {f"{n:#x}" for n in range(201)}),
    ):
        with pytest.raises(Refused):
            await write
    assert not device.requests


async def test_ports_and_links(device):
    ports = [
        port(A[2:], active_speed="XDR"),
        port(A[2:], active_speed="XDR"),
        port(B[2:], "Down", peer="N/A", peer_node_guid="N/A"),
        port("99", node_description="Mellanox Technologies Aggregation Node", peer=f"{LEAF[2:]}_65"),
        port(LEAF, description="Switch IB Port"),
    ]
    cable = {"source_guid": LEAF[2:], "source_port": "2", "destination_guid": "20", "destination_port": "1"}
    back = {"source_guid": "20", "source_port": "1", "destination_guid": LEAF[2:], "destination_port": "2"}
    rows = [cable | {"width": "IB_4x"}, back | {"width": "4x"}, cable | {"source_port": "65"}]
    device.routes |= {
        PORTS: {"data": ports, "total_resources": 900, "filtered_resources": 5},
        "GET /resources/systems": [{"guid": LEAF[2:], "system_name": "leaf1", "type": "switch"}],
        "GET /resources/links": rows,
    }
    driver = device.driver()
    survey, links = await driver.survey(), await driver.links()
    assert survey.ports == (PortReading(A, True, "t1", LEAF), PortReading(B, False, "t1"))
    assert links == (Link(LinkEnd(A, "t1", 1, False), LinkEnd(LEAF, "leaf1", 2, True), "4x", "XDR"),)
    ports.reverse()
    assert await driver.survey() is survey

    ports.pop()
    with pytest.raises(Unreachable, match="only 4 of 5"):
        await driver.survey()
    device.routes[PORTS] = []
    with pytest.raises(Temporary):
        await driver.survey()


async def test_security_settings(device):
    driver = device.driver()
    assert set((await driver.hardening()).values()) == {None}
    settings = {"m_key": "0x0", "sm_key": "0xbeef", "sa_key": 1, "m_key_per_port": "TRUE", "cc_key_enable": "?"}
    device.routes["GET /app/smconf"] = settings | {"no_partition_enforcement": True}
    known = {name: safe for name, safe in (await driver.hardening()).items() if safe is not None}
    assert known == {
        "m_key": False,
        "sm_key": True,
        "sa_key": False,
        "m_key_per_port": True,
        "no_partition_enforcement": False,
    }
    device.routes["GET /resources/pkeys/0x7fff"] = record((A, "full", False), (B, "limited", False))
    assert await driver.default_pkey() == DefaultPKey(None, frozenset({A}))


async def test_a_stamp_is_reported_again_once_its_second_is_over(device):
    device.routes |= {STAMP: {"last_updated": None}, COUNTERS: {"ports_version": 1}}
    async with aclosing(device.driver(heartbeat_s=0.05).changes()) as changes:
        assert await anext(changes) is Change.HARDWARE
        device.routes[STAMP] = {"last_updated": "Mon Mar  2 10:00:00 2026"}
        assert [await anext(changes), await anext(changes)] == [Change.PARTITIONS] * 2
        device.routes[COUNTERS] = {"ports_version": 2}
        assert await anext(changes) is Change.HARDWARE
        device.routes[STAMP] = (503, HTML)
        with pytest.raises(Unreachable):
            await anext(changes)
    assert not device.count(PKEYS)


@pytest.mark.parametrize("lacking", [{}, (400, {}), (404, HTML)])
async def test_changes_without_the_cheap_calls(device, lacking):
    device.routes |= {STAMP: lacking, PKEYS: {"0x7fff": record()}}
    async with aclosing(device.driver(heartbeat_s=0.01).changes()) as changes:
        assert await anext(changes) is Change.HARDWARE
        device.routes[PKEYS]["0x101"] = record()
        assert await anext(changes) is Change.PARTITIONS
    assert device.count(STAMP) == device.count(COUNTERS) == 1


async def test_mutual_tls_with_a_server_name_and_rotation(unstarted, pki, other_pki):
    await unstarted.start(pki.server("ufm.test"), client_ca=pki.ca_file)
    files = Credentials(ca_file=other_pki.ca_file, cert_file=pki.cert_file, key_file=pki.key_file)
    driver = unstarted.driver(credentials=files, server_name="ufm.test")
    with pytest.raises(Unreachable, match="not trusted; check UFM_CA_FILE"):
        await driver.delete(BLUE)
    shutil.copy(pki.ca_file, other_pki.ca_file)
    await driver.create(BLUE)

    with pytest.raises(Unreachable, match="another name"):
        await unstarted.driver(credentials=files).create(BLUE)
    for broken, cause in [
        (Credentials(ca_file=pki.ca_file), "UFM_CERT_FILE"),
        (Credentials(ca_file=pki.ca_file.with_name("gone")), "cannot load UFM_CA_FILE"),
    ]:
        with pytest.raises(Unreachable, match=cause):
            await unstarted.driver(credentials=broken, server_name="ufm.test").create(BLUE)
    assert unstarted.count(ADD) == 1


async def test_an_expired_certificate(unstarted, pki):
    await unstarted.start(pki.server(expired=True))
    with pytest.raises(Unreachable, match="its TLS certificate has expired"):
        await unstarted.driver(credentials=Credentials(ca_file=pki.ca_file)).delete(BLUE)
