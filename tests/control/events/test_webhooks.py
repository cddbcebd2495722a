import asyncio
import re
import time
from contextlib import AsyncExitStack

import pytest
import trustme
from structlog.testing import capture_logs

from fabricmgr.cli.main import main
from fabricmgr.control.events import webhooks
from fabricmgr.settings import Settings, SettingsError
from fabricmgr.store.events import events
from fabricmgr.store.evidence import metrics
from tests.support.api import ADMIN_TOKEN, eventually, ok, problem
from tests.support.inbox import SECRET, Inbox, signature
from tests.support.servers import serving
from tests.ui.visitor import Visitor, words


@pytest.fixture
async def inbox():
    async with AsyncExitStack() as stack:

        async def start(**options):
            inbox = Inbox()
            inbox.url = f"{await stack.enter_async_context(serving(inbox, **options))}/hook?key=hush"
            stack.callback(inbox.open.set)
            return inbox

        yield start


@pytest.fixture
def sender(inbox, serve):
    def start(*inboxes, **settings):
        urls = ",".join(each.url for each in inboxes)
        return serve(reconcile=False, webhook_urls=urls, webhook_secret=SECRET, **settings)

    return start


async def create(api, *names):
    for name in names:
        ok(await api.post("/tenants", json={"name": name}))


def test_the_signature_is_that_of_the_standards_own_example():
    settings = Settings(
        webhook_urls="https://a.example", webhook_secret=f"{SECRET} whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
    )
    both = webhooks.receivers(settings)[0].signature(
        "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}'
    )
    assert both.split()[1] == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


async def test_events_are_signed_retried_and_kept_in_order(inbox, sender):
    receiver = await inbox()
    receiver.status = 302
    api = await sender(receiver, webhook_events="tenant.created, operation")
    await api.headers_for("viewer")  # an event that is not wanted
    await create(api, "a", "b", "c")
    await receiver.until_tried(3)
    receiver.status = 204
    await receiver.until_told_of("a", "b", "c")

    ids = [headers["webhook-id"] for headers, _ in receiver.attempts]
    assert len(set(ids[:-2])) == 1 and len(set(ids)) == 3
    for headers, body in receiver.attempts:
        assert headers["webhook-signature"] == signature(headers, body)
        assert int(headers["webhook-timestamp"]) == pytest.approx(time.time(), abs=60)


async def test_a_receiver_that_hangs_holds_up_no_other_and_no_connection(inbox, sender):
    hung, sound = await inbox(), await inbox()
    hung.open.clear()
    api = await sender(hung, sound, database_connections=1, webhook_timeout_s=120)
    await create(api, "a")
    await hung.until_tried(1)
    await create(api, "b")
    await sound.until_told_of("a", "b")
    assert len(hung.attempts) == 1

    text = (await api.get(f"{api.url}/metrics")).text
    delays = [float(line.split()[-1]) for line in text.splitlines() if line.startswith("fabricmgr_webhook_delay")]
    assert len(delays) == 2 and max(delays) > 0 and "hush" not in text


async def test_one_replica_sends_and_another_carries_on_from_its_place(inbox, sender, serve):
    receiver = await inbox()
    await create(await serve(reconcile=False), "before-the-webhook")
    first = await sender(receiver)
    await create(first, "a")
    await receiver.until_told_of("a")
    second = await sender(receiver, lease_ttl_s=2)
    await create(second, "b", "c")
    await receiver.until_told_of("a", "b", "c")

    receiver.status = 500
    await create(second, "d")
    await receiver.until_tried(4)
    await first.stop()
    receiver.status = 204
    await create(second, "e")
    await receiver.until_told_of("a", "b", "c", "d", "e", repeats=True)


async def test_a_receiver_is_told_of_what_expired_while_it_was_away(inbox, sender, serve):
    receiver = await inbox()
    await (await sender(receiver)).stop()
    api = await serve(reconcile=False)
    await create(api, "lost", "kept")
    async with api.plane.database.statements() as tx:
        await metrics.tally(tx)
        await events.prune(tx, -1)
    await sender(receiver, webhook_events="tenant", lease_ttl_s=2)
    await receiver.until_told_of("kept", None, repeats=True)
    assert receiver.accepted[-1]["type"] == "webhook.gap"


async def test_the_receivers_certificate_is_verified(inbox, sender, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    receiver = await inbox(ssl_certfile=tmp_path / "own.pem")
    with capture_logs() as logs:
        api = await sender(receiver)
        await create(api, "a")

        async def refused():
            return "CERTIFICATE_VERIFY_FAILED" in str(logs)

        await eventually(refused)
        await api.stop()
    assert receiver.attempts == [] and "hush" not in str(logs)
    await sender(receiver, webhook_ca_file=tmp_path / "ca.pem")
    await receiver.until_told_of("a")


@pytest.mark.parametrize(
    ("urls", "secret", "message"),
    [
        ("https://a.example", None, "WEBHOOK_SECRET"),
        ("https://a.example", "whsec_c2hvcnQ=", "24 or more bytes"),
        ("https://a.example", "a pass-phrase, which is not base64", "base64"),
        ("https://a.example/?tags=x,y, b.example/hush", SECRET, "entry 2 is not"),
        ("https:/a.example/hush", SECRET, "entry 1 is not"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(urls, secret, message):
    with pytest.raises(SettingsError, match=message) as caught:
        webhooks.receivers(Settings(webhook_urls=urls, webhook_secret=secret))
    assert "hush" not in str(caught.value)


def test_a_misspelt_event_type_does_not_silence_a_receiver():
    with pytest.raises(SettingsError, match="WEBHOOK_EVENTS: 'breaches' is not a type"):
        webhooks.receivers(Settings(webhook_urls="https://a.example", webhook_secret=SECRET, webhook_events="breaches"))


async def test_a_receiver_that_answers_410_gets_nothing_until_it_is_resumed(inbox, sender):
    gone, sound = await inbox(), await inbox()
    gone.status = 410
    api = await sender(gone, sound, webhook_events="tenant")
    await create(api, "a")
    stop = await api.until_event("webhook.stopped")
    label = stop["data"]["receiver"]
    await api.stop()

    api = await sender(gone, sound, webhook_events="tenant")
    await create(api, "b")
    await sound.until_told_of("a", None, "b", repeats=True)
    assert len(gone.attempts) == 1 and stop["severity"] == "error" and "hush" not in str(stop)
    assert [each["receiver"] for each in await api.items("/webhooks") if each["state"] == "stopped"] == [label]
    assert f'fabricmgr_webhook_stopped{{receiver="{label}"}} 1.0' in (await api.get(f"{api.url}/metrics")).text

    gone.status = 204
    assert label in problem(await api.post("/webhooks/resume", json={"receiver": "other"}), 404, "not_found")["detail"]
    for from_now in (False, True):  # The second finds it active, and so skips nothing.
        resumed = ok(await api.post("/webhooks/resume", json={"receiver": label, "from_now": from_now}))
        assert resumed["state"] == "active"
    await gone.until_told_of("a", None, "b", None, repeats=True)
    assert len(await api.items("/events/history", type="webhook.resumed")) == 1


async def test_the_console_and_the_command_line_resume_a_receiver(inbox, sender, monkeypatch, capsys):
    receiver = await inbox()
    receiver.status = 410
    api = await sender(receiver, webhook_events="tenant")
    await create(api, "missed")
    label = (await api.until_event("webhook.stopped"))["data"]["receiver"]

    async with Visitor(api.url) as browser:
        await browser.sign_in(ADMIN_TOKEN)
        assert f"Webhooks to {label} have stopped" in words(await browser.page("/events"))
        assert (await browser.submit("/webhooks/resume", receiver=label)).status_code == 303

    async def stopped_again():
        return len(await api.items("/events/history", type="webhook.stopped")) == 2

    await eventually(stopped_again)
    receiver.status = 204
    monkeypatch.setenv("FABRICMGR_URL", api.url)
    monkeypatch.setenv("FABRICMGR_TOKEN", ADMIN_TOKEN)
    for command in (["list"], ["resume", label, "--from-now"]):
        assert await asyncio.to_thread(main, ["webhook", *command]) == 0
    assert re.search(f"{label} +stopped.*{label} is active", capsys.readouterr().out, re.DOTALL)
    await create(api, "later")
    await receiver.until_told_of(None, "later")
