"""A client that openapi-python-client generates from the server's document, as the API's page describes."""

import asyncio
import importlib
import io
import json
import os
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from fabricmgr.topology.formats import FORMATS
from tests.consumers.furnished import furnish, operations_of, real_parameters, save_document
from tests.consumers.programs import TOOLS
from tests.support.api import ADMIN_TOKEN

pytestmark = pytest.mark.consumers

GENERATOR = TOOLS / "generator" / "bin"
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # It is unused, and much quicker to make than the default.
PACKAGE = "fabricmgr_client"
CAPTURE = Path(__file__).parents[1] / "domain" / "samples" / "ibnetdiscover.txt"


class Generated:
    """Calls the generated functions by name, and checks that each reply is parsed with nothing lost."""

    def __init__(self, url, document):
        self.url, self.called = url, set()
        self.operations = {each["operationId"]: (method, path, each) for method, path, each in operations_of(document)}
        self.models = importlib.import_module(f"{PACKAGE}.models")

    def connect(self, token, hooks):
        client = importlib.import_module(PACKAGE).AuthenticatedClient
        options = {"trust_env": False, "event_hooks": hooks}
        return client(self.url, token, raise_on_unexpected_status=True, httpx_args=options, verify_ssl=TLS, timeout=60)

    def file(self, text):
        return importlib.import_module(f"{PACKAGE}.types").File(io.BytesIO(text.encode()))

    async def reply(self, name, /, *arguments, token=ADMIN_TOKEN, hooks=None, **options):
        module = importlib.import_module(f"{PACKAGE}.api.{self.operations[name][2]['tags'][0]}.{name}")
        with self.connect(token, hooks) as client:
            reply = await asyncio.to_thread(module.sync_detailed, *arguments, client=client, **options)
        self.called.add(name)
        if isinstance(reply.parsed, str):
            assert reply.parsed == reply.content.decode(), name
        elif reply.content:
            assert json.loads(reply.content) == with_z(reply.parsed.to_dict()), name
        return reply

    async def __call__(self, name, /, *arguments, **options):
        reply = await self.reply(name, *arguments, **options)
        assert reply.status_code < 300, (name, reply.content)
        return reply.parsed


def with_z(document):
    return json.loads(json.dumps(document).replace('+00:00"', 'Z"'))


@pytest.fixture
async def call(api, tmp_path, monkeypatch):
    document = await save_document(api, tmp_path / "openapi.json")
    command = f"generate --path openapi.json --meta none --output-path {PACKAGE} --fail-on-warning"
    path = {"PATH": f"{GENERATOR}{os.pathsep}{os.environ['PATH']}"}  # It formats its output with its own ruff.
    await asyncio.to_thread(
        subprocess.run, [GENERATOR / "openapi-python-client", *command.split()], cwd=tmp_path, env=path, check=True
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield Generated(api.url, document)
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]


async def test_every_operation_is_generated_and_can_be_called(api, sim, call):
    real = await furnish(api)
    for chapter in (tenants, declarations, failures, site, plans, maintenance, files, events):
        await chapter(call, call.models, api=api, sim=sim)

    # The rest need no body. A route that is added later is called here, until it is given a place above.
    for name, (method, path, operation) in call.operations.items():
        if name not in call.called:
            known = real_parameters(path, real)
            needed = {each["name"]: 1 for each in operation.get("parameters", ()) if each["required"]}
            body = {"body": SimpleNamespace(to_dict=dict, payload=b"")} if "requestBody" in operation else {}
            reply = await call.reply(name, *(known.get(each, 1) for each in needed if f"{{{each}}}" in path), **body)
            can_succeed = method == "GET" and needed.keys() == known.keys()
            assert reply.status_code < (300 if can_succeed else 500), (name, reply.content)
    assert call.called == call.operations.keys()


async def tenants(call, m, *, api, **_):
    labels = m.NewTenantLabels.from_dict({"team": "vision"})
    await call("create_tenant", body=m.NewTenant(name="jade", description="Jade", labels=labels, repair_grace_s=60))
    jade = await call("update_tenant", "jade", body=m.TenantPatch(gpu_limit=72))
    assert (jade.gpu_limit, jade.description, jade.labels["team"], jade.repair_grace_s) == (72, "Jade", "vision", 60)

    assert (await call("allocate", "jade", body=m.Allocation(count=8), dry_run=True)).state == "planned"
    await call("allocate", "jade", body=m.Allocation(gpus=[m.Selector("r00-n05")]), idempotency_key="once")
    await call("set_gpus", "jade", body=m.GpuSet([m.Selector("r00-n05"), m.Selector("r01-n05", [0, 1])]))
    await call("replace_tray", "jade", body=m.Replacement(node="r00-n05", spare="r00-n06"))
    started = await call.reply("release", "jade", body=m.Resize(gpus=[m.Selector("r01-n05")]), prefer="respond-async")
    assert started.status_code == 202
    await api.until_operation(started.parsed.to_dict(), "succeeded")
    assert [(each.node, each.indices) for each in (await call("get_tenant", "jade")).gpus] == [
        ("r00-n06", [0, 1, 2, 3])
    ]

    assert type(await call("get_isolation_report", "jade")) is m.IsolationReport
    assert type(await call("get_isolation_report", "jade", since=jade.created_at)) is m.PeriodReport
    first = await call("list_tenants", limit=2)
    assert [each.name for each in (await call("list_tenants", cursor=first.next_)).items] == ["jade"]
    assert await call("delete_tenant", "jade", force=True) is None


async def declarations(call, m, **_):
    declaration = await call("export_declaration")
    assert (await call("plan_declaration", body=declaration, prune=True)).steps == []
    declaration.tenants.append(m.DeclaredTenant(name="new", count=4))
    assert [each.action for each in (await call("plan_declaration", body=declaration)).steps] == ["create", "update"]


async def failures(call, m, **_):
    assert (await call.reply("get_tenant", "jade")).parsed.code == "not_found"
    taken = await call.reply("allocate", "blue", body=m.Allocation(gpus=[m.Selector("r00-n02")]))
    assert (taken.status_code, taken.parsed.code) == (409, "gpu_unavailable")
    assert (await call.reply("update_tenant", "blue", body=m.TenantPatch(), if_match='"0"')).parsed.code == "stale"


async def site(call, m, *, sim, **_):
    document = await call("get_site")
    assert (await call("apply_site", body=document)).changes == []
    await call("put_node", "r00-n01", body=await call("get_node", "r00-n01"))
    assert (await call("examine_draft", body=document)).checks
    draft = await call("discover_site", body=document)
    assert (await call("import_sheet", body=m.SheetImport(draft.site, draft.sheet))).site.racks == document.racks
    nothing = m.Adoption([m.Adoptee("found", [m.PartitionRef("rack00", 999)])])
    assert "999" in (await call.reply("adopt", body=nothing)).parsed.detail


async def plans(call, m, **_):
    start, day = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30), timedelta(days=1)
    booked = await call("create_reservation", body=m.NewReservation("gold", start + day, count=4, starts_at=start))
    longer = await call("update_reservation", booked.id, body=m.ReservationPatch(ends_at=start + 2 * day))
    assert (longer.starts_at, longer.ends_at) == (start, start + 2 * day)
    await call("get_capacity", at=start, until=start + day)
    await call("plan_whole_racks", racks=1)
    await call("cancel_reservation", booked.id)
    window = await call("schedule_window", body=m.NewWindow(start + day, "cables", racks=["rack02"], starts_at=start))
    await call("close_window", window.id)


async def maintenance(call, m, **_):
    await call("cordon", body=m.Cordon("noisy", racks=["rack02"]))
    await call("uncordon", body=m.Uncordon(racks=["rack02"]))
    await call("pause", body=m.Pause("a look around"))
    await call.reply("take_side", body=m.Decision(m.DecisionSide.DATABASE, ["blue"]), dry_run=True)
    await call("resume", body=m.Resume())
    await call("confirm_wipe", body=m.Wipe(gpus=[m.Selector("r00-n06")]))
    await call("report_health", body=m.HealthReport("r02-n09", "dcgm", healthy=False))
    alert = m.Alert(m.AlertStatus.FIRING, m.AlertLabels.from_dict({"alertname": "Xid", "node": "r02-n10"}))
    await call("take_alerts", body=m.Notification([alert]))
    assert {"r02-n09", "r02-n10"} <= {each.node for each in (await call("list_node_health", troubled=True)).items}
    assert (await call.reply("resume_webhook", body=m.WebhookResume("nobody"))).parsed.code == "not_found"


async def files(call, m, *, sim, **_):
    for name in FORMATS:
        assert await call("get_tenant_topology", "blue", format_=name, node="r00-n01"), name
    etag = (await call.reply("get_site_topology")).headers["etag"]
    assert (await call.reply("get_site_topology", if_none_match=etag)).status_code == 304
    ours = CAPTURE.read_text().replace("200000000000021", sim.site["racks"][0]["nodes"][0]["hcas"][0][0][2:])
    assert (await call("upload_ibnetdiscover", "compute", body=call.file(ours))).links == 24
    await call("check_cabling", "compute", body=call.file(await call("get_cabling", "compute")))


async def events(call, m, **_):
    """The generated function returns when the stream ends, which it does with its token."""
    issued = await call("create_token", body=m.NewToken("reader", m.NewTokenRole.VIEWER))
    answered = threading.Event()
    hooks = {"response": [lambda _: answered.set()]}
    stream = asyncio.create_task(call("stream_events", last_event_id=0, token=issued.token, hooks=hooks))
    assert await asyncio.to_thread(answered.wait, 60)
    await call("revoke_token", issued.id)
    assert "id: 0" in await stream
