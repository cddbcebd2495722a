"""The program as a process, and the faults that need no server."""

import asyncio
import json
import os
import signal
import socket
import ssl
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
import trustme

from fabricmgr.cli.app import app
from tests.support.api import ADMIN_TOKEN, ok

pytestmark = pytest.mark.slow


@asynccontextmanager
async def program(*arguments, **settings):
    environment = os.environ | {f"FABRICMGR_{name.upper()}": str(value) for name, value in settings.items()}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "fabricmgr", *map(str, arguments), env=environment, stdout=-1, stderr=-1
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def address_of(process):
    async for line in process.stderr:
        if line.startswith(b"{") and (entry := json.loads(line))["event"] == "serving":
            return entry["url"]
    pytest.fail("it never served")


@pytest.fixture
def closed_port():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{ours.getsockname()[1]}"


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("racks", 1, "No answer from http://127.0.0.1:"),
        ("site apply /no/such/file", 1, "/no/such/file cannot be read"),
        ("allocate blue 'n[1-999999999999]'", 1, "limited to 100,000 names"),
        ("allocate blue --count 0", 1, "count: Input should be greater than"),
        ("allocate blue n1 --count 4", 1, "Either name the GPUs"),
        ("allocate blue n1 --dryrun", 2, "--dryrun"),
        ("allocate blue n1 --idempotency-key é", 1, "cannot be sent"),
        ("operations --since yesterday", 1, "'yesterday' is not a time"),
        ("tenant create 'a b'", 1, "'a b' is not a name"),
        ("tenant create a --label team", 1, "KEY=VALUE"),
        ("token create a --role tenant", 1, "is for one tenant"),
        ("token create a --role viewer --tenant blue", 1, "covers the whole site"),
        ("serve --port 70000", 2, "65535"),
        ("serve --port 0 --host ''", 1, "--host is empty"),
    ],
)
async def test_a_mistake_is_one_line(run, aim, closed_port, line, status, words):
    aim(closed_port)
    assert words in (await run(line, status=status)).error


async def test_bad_settings_are_named(run, aim, closed_port, monkeypatch, tmp_path):
    aim(closed_port, token="")
    assert "Set FABRICMGR_TOKEN" in (await run("racks", status=1)).error
    aim(closed_port.removeprefix("http://"))
    assert "FABRICMGR_URL must look like" in (await run("racks", status=1)).error
    (tmp_path / "file").touch()
    monkeypatch.setenv("FABRICMGR_DATA_DIR", str(tmp_path / "file"))
    assert "Not a directory" in (await run("migrate", status=1)).error
    monkeypatch.setenv("FABRICMGR_SETTLE_S", "soon")
    assert "FABRICMGR_SETTLE_S" in (await run("migrate", status=1)).error


async def test_every_command_has_help(run):
    await run("--help")
    commands = [name for name in app if not name.startswith("-")]
    commands += [f"{name} {sub}" for name in commands for sub in app[name] if not sub.startswith("-")]
    assert "site apply" in commands
    for command in commands:
        assert f"fabricmgr {command}" in (await run(f"{command} --help")).out


async def test_serving_with_tls_beside_a_reconciler(run, aim, new_database, monkeypatch, tmp_path):
    url, authority = await new_database("template0"), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    monkeypatch.setenv("FABRICMGR_DATABASE_URL", url)
    assert "has been migrated" in (await run("migrate")).out
    flags = "--port=0", "--no-migrate"
    async with (
        program(
            "serve", *flags, "--no-reconcile", "--tls-cert-file", tmp_path / "server.pem", admin_token=ADMIN_TOKEN
        ) as api,
        program("reconcile", *flags) as reconciler,
    ):
        aim(await address_of(api))
        assert "FABRICMGR_CA_FILE" in (await run("whoami", status=1)).error
        monkeypatch.setenv("FABRICMGR_CA_FILE", str(tmp_path / "ca.pem"))
        assert (await run("whoami --json")).json["role"] == "admin"
        probes = await address_of(reconciler)
        async with httpx.AsyncClient(
            base_url=probes, trust_env=False, verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        ) as http:
            assert [(await http.get(path)).status_code for path in ("/readyz", "/api/v1/racks")] == [200, 404]
        for process in (api, reconciler):
            process.terminate()
        assert [await api.wait(), await reconciler.wait()] == [0, 0]


async def test_following_events_into_a_pipe(api):
    async with program("events", "--follow", "--json", "--type=tenant", url=api.url, token=ADMIN_TOKEN) as process:
        seen = [json.loads(await process.stdout.readline())["tenant"] for _ in range(2)]
        ok(await api.post("/tenants", json={"name": "green"}))
        seen.append(json.loads(await process.stdout.readline())["tenant"])
        process.send_signal(signal.SIGINT)
        assert (seen, await process.communicate(), process.returncode) == (["blue", "gold", "green"], (b"", b""), 130)
