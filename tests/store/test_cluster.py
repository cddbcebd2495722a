import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from fabricmgr.store import accounts, programs
from fabricmgr.store.cluster import Cluster, ClusterError, find_program, running_url

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root runs the server as another account")

OWNER = """
import signal, sys
from pathlib import Path
from fabricmgr.store.cluster import Cluster

with Cluster(Path(sys.argv[1]) if sys.argv[1:] else None, durable=False) as cluster:
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    print(cluster.url(), cluster.pid, flush=True)
    sys.stdin.read()
"""


def sql(url, statement):
    return subprocess.check_output([find_program("psql"), "-XAtq", "-c", statement, url], text=True).strip()


def socket_folder(url):
    return Path(parse_qs(urlsplit(url).query)["host"][0])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def owner_process(*data_dir):
    command = [sys.executable, "-c", OWNER, *data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0) as owner:
        yield owner


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """A stopped cluster under an awkward name, shared because creating one is the slow part."""
    folder = tmp_path_factory.mktemp("closed") / ('Zoë\'s "data", 100% $HOME ' + "x" * 120)
    with Cluster(folder, durable=False) as cluster:
        sql(cluster.url(), "create table kept (word text)")
    return folder


def test_serves_privately_and_leaves_the_users_folders_closed(data_dir, monkeypatch):
    monkeypatch.setenv("PGPORT", "1")
    with Cluster(data_dir) as cluster:
        settings = "select current_database(), current_setting('fsync'), current_setting('listen_addresses')"
        assert sql(cluster.url(), settings) == "fabricmgr|on|"
        assert sql(cluster.url("postgres"), "select current_database()") == "postgres"
        for folder in (data_dir.parent, data_dir, socket_folder(cluster.url())):
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("how", ["clean", "immediate", "killed"])
def test_restart_keeps_the_data_and_the_url(data_dir, how):
    with Cluster(data_dir, durable=False) as cluster:
        url = cluster.url()
        sql(url, f"insert into kept values ('{how}')")
        if how == "killed":
            os.kill(cluster.pid, signal.SIGKILL)
        cluster.stop(immediate=how == "immediate")
        assert running_url(data_dir) is None
        cluster.restart()
        assert running_url(data_dir) == url
        assert sql(url, f"select count(*) from kept where word = '{how}'") == "1"
    assert ("automatic recovery" in (data_dir / "postgres/server.log").read_text()) == (how != "clean")


def test_second_owner_is_told_the_url(data_dir):
    with Cluster(data_dir, durable=False) as first:
        with pytest.raises(ClusterError, match="Another process") as refusal, Cluster(data_dir):
            pass
        assert f"FABRICMGR_DATABASE_URL='{first.url()}'" in str(refusal.value)
        assert sql(first.url(), "select 1") == "1"


def test_outlasts_ctrl_c_but_not_its_owner(data_dir):
    with owner_process(data_dir) as owner:
        url, pid = owner.stdout.readline().split()
        server = psutil.Process(int(pid))
        os.killpg(owner.pid, signal.SIGINT)
        assert owner.stdout.readline() == "interrupted\n"
        sql(url, "insert into kept values ('last words')")
        owner.kill()
    with Cluster(data_dir, durable=False) as cluster:
        assert sql(cluster.url(), "select count(*) from kept where word = 'last words'") == "1"
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    wait_until(lambda: not socket_folder(url).parent.exists())


def test_throw_away_data_goes_with_a_killed_owner():
    with owner_process() as owner:
        scratch = socket_folder(owner.stdout.readline().split()[0]).parent
        assert (scratch / "postgres/data/PG_VERSION").exists()
        owner.kill()
    wait_until(lambda: not scratch.exists())


def test_starts_after_being_killed_while_creating(tmp_path):
    with owner_process(tmp_path) as owner:
        wait_until((tmp_path / "postgres/data.new/PG_VERSION").exists)
        owner.kill()
    assert not (tmp_path / "postgres/data").exists()
    with Cluster(tmp_path, durable=False) as cluster:
        assert sql(cluster.url(), "select 1") == "1"


def test_failed_start_quotes_postgres_and_frees_the_folder(data_dir):
    settings = data_dir / "postgres/data/postgresql.auto.conf"
    settings.write_text("shared_buffers = plenty\n")
    with pytest.raises(ClusterError, match=r"(?s)did not start.*plenty"), Cluster(data_dir):
        pass
    settings.write_text("")
    with Cluster(data_dir, durable=False) as cluster:
        assert sql(cluster.url(), "select 1") == "1"


def test_data_of_another_version_is_named_and_kept(tmp_path):
    version = tmp_path / "postgres/data/PG_VERSION"
    version.parent.mkdir(parents=True)
    version.write_text("99\n")
    with pytest.raises(ClusterError, match=r"PostgreSQL 99, which is not installed \(found: \d"), Cluster(tmp_path):
        pass
    assert version.read_text() == "99\n"


@pytest.mark.parametrize(("name", "cause"), [("file", "File exists"), ("two\nlines", "line break")])
def test_unusable_folder(tmp_path, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(ClusterError, match=cause), Cluster(tmp_path / name):
        pass


def test_finds_the_newest_version_or_the_one_asked_for(tmp_path, monkeypatch):
    for major in (9, 15, 17):
        program = tmp_path / str(major) / "pg_example"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\necho 'pg_example (PostgreSQL) {major}.2'\n")
        program.chmod(0o755)
    with pytest.raises(ClusterError, match="apt install postgresql"):
        find_program("pg_example")
    monkeypatch.setattr(programs, "SYSTEM_INSTALLS", [f"{tmp_path}/*"])
    assert find_program("pg_example") == tmp_path / "17/pg_example"
    assert find_program("pg_example", "15") == tmp_path / "15/pg_example"


@as_root
def test_root_needs_no_postgres_account(data_dir, monkeypatch):
    others = [account for account in accounts.pwd.getpwall() if account.pw_name != "postgres"]
    monkeypatch.setattr(accounts.pwd, "getpwall", lambda: others)
    with Cluster(data_dir, durable=False) as cluster:
        assert sql(cluster.url(), "select to_regclass('kept')") == "kept"
        assert stat.S_IMODE(socket_folder(cluster.url()).parent.stat().st_mode) == 0o700


@as_root
def test_root_with_no_way_to_switch_account_is_told_what_to_do(tmp_path, monkeypatch):
    (tmp_path / "postgres").symlink_to(find_program("postgres"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not shutil.which("setpriv")
    with pytest.raises(ClusterError, match="as an ordinary user"), Cluster(tmp_path / "data"):
        pass
