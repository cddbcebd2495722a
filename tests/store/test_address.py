"""Database URLs as libpq takes them."""

import ssl

import pytest

from fabricmgr.settings import SettingsError
from fabricmgr.store import address
from fabricmgr.store.database import Database, DatabaseUnavailable
from tests.support.black_hole import BlackHole

PRIMARY = "?target_session_attrs=read-write"


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("u:p%40@a/db", ["u:p%40@a/db?"]),
        ("u@a:1,[::1],[::2]:3/db", [f"u@{host}/db{PRIMARY}" for host in ("a:1", "[::1]", "[::2]:3")]),
        ("/db?host=a,b&port=1,2", [f"a:1/db{PRIMARY}", f"b:2/db{PRIMARY}"]),
        ("a,b/db?port=7&target_session_attrs=any", [f"a:7/db{PRIMARY}", f"b:7/db{PRIMARY}"]),
        ("u@/db?host=/run/pg&port=7", ["u@%2Frun%2Fpg:7/db?"]),
        (":7/db", ["/db?port=7"]),
        ("name/db?hostaddr=::1&sslmode=require&", ["[::1]/db?sslmode=require"]),
    ],
)
def test_each_host_gets_a_url_of_its_own(url, hosts):
    assert address.parse(f"postgresql://{url}").urls == tuple(f"postgresql://{each}" for each in hosts)


@pytest.mark.parametrize(
    ("rest", "named"),
    [
        ("a/db?connect_timeout=soon", "connect_timeout"),
        ("a/db?channel_binding=yes", "channel_binding"),
        ("a/db?gssencmode=require", "gssencmode"),
        ("a/db?require_auth=scram-sha-256", "require_auth"),
        ("a/db?hostaddr=::1&sslmode=verify-full", "hostaddr"),
        ("a/db?host=a,b,c&port=1,2", "port"),
        ("a:99999/db", "port"),
        ("[a/db", "not a URL"),
    ],
)
def test_what_cannot_be_honoured_is_named_without_the_password(rest, named):
    with pytest.raises(SettingsError, match=named) as raised:
        address.parse(f"postgresql://u:hunter2@{rest}")
    assert "hunter2" not in str(raised.value)


async def test_libpq_parameters_connect(database_url):
    query = (
        "connect_timeout=10&keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3"
        "&tcp_user_timeout=9000&channel_binding=prefer&gssencmode=disable&sslsni=1&load_balance_hosts=disable"
        "&fallback_application_name=x&client_encoding=auto&options=-c%20lock_timeout%3D7s&work_mem=5MB"
    )
    async with BlackHole(database_url) as proxy:
        database = Database(proxy.url(query=query))
        async with database.statements() as db:
            assert [await db.value(f"SHOW {name}") for name in ("lock_timeout", "work_mem", "jit")] == [
                "7s",
                "5MB",
                "off",
            ]
        await database.close()


async def test_channel_binding_is_never_dropped_for_nothing(database_url):
    tls = address.parse("postgresql://a/db?sslmode=require&channel_binding=require").tls
    assert (tls.verify_mode, tls.check_hostname) == (ssl.CERT_REQUIRED, True)
    async with BlackHole(database_url) as without_tls:
        with pytest.raises(DatabaseUnavailable) as raised:
            await Database(without_tls.url(query="channel_binding=require")).connect()
    assert "SSL" in raised.value.cause
