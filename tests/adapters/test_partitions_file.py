"""OpenSM's partitions file: what we make of it, what we write, and what a failed write leaves."""

import errno
import fcntl
import os
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabricmgr.domain.devices import RATES_GBPS, DefaultPKey, Qos, Refused, Temporary
from fabricmgr_adapters.agent.wire import Edit, Entry
from fabricmgr_adapters.opensm import edits, record
from fabricmgr_adapters.opensm.file import Daemon, PartitionsFile
from fabricmgr_adapters.opensm.layout import read_layout
from tests.support.partitions_files import CLOSED, MISLEADING, PORT, REJECTED, SOUND

SPARE = 0xFF
BLUE = Entry(0x101, "fm_blue_1", frozenset({PORT, "0x946dae0300100fff"}), Qos())


def with_entries(text, *entries):
    layout = read_layout(text.encode("latin-1"))
    return replace(layout, entries={entry.key: entry for entry in entries}).render(SPARE).decode("latin-1")


def read(text):
    return read_layout(text.encode("latin-1"))


@pytest.mark.parametrize("text", SOUND.values(), ids=SOUND)
def test_the_administrators_text_comes_back_byte_for_byte(text):
    written = with_entries(text, BLUE)
    layout = read(written)
    assert written.startswith(text)
    assert (layout.mistake, layout.damage, layout.entries) == (None, None, {0x101: BLUE})
    assert with_entries(written) == text


@pytest.mark.parametrize("text", REJECTED.values(), ids=REJECTED)
def test_a_file_that_opensm_rejects_counts_as_an_open_fabric(text):
    assert record.default_pkey(read(text), ()) == DefaultPKey("full")


@pytest.mark.parametrize("text", MISLEADING.values(), ids=MISLEADING)
def test_a_file_that_misleads_is_refused_with_its_line(text):
    layout = read(text)
    assert (layout.mistake.line, layout.opens) == (2, False)


@pytest.mark.parametrize(
    ("text", "default"),
    [
        ("storage=0x20 : ALL=full ;\n", DefaultPKey("limited")),
        ("Default=0x7fff : ALL=full ;\n", DefaultPKey("full")),
        ("Default=0xffff, defmember=full : ALL_CAS ;\n", DefaultPKey("full")),
        (f"a=0x7fff : {PORT}=full ;\nb=0x7fff : ALL=limited ;\n", DefaultPKey("limited")),
        (f"a=0x7fff : ALL=limited ;\nb=0x7fff : {PORT}=both ;\n", DefaultPKey("limited", frozenset({PORT}))),
    ],
)
def test_a_ports_last_membership_of_the_default_pkey_wins(text, default):
    assert record.default_pkey(read(text), [PORT]) == default


@pytest.mark.parametrize("rate", RATES_GBPS)
def test_every_rate_of_the_site_document_can_be_written(rate):
    entry = Entry(0x101, None, frozenset(), Qos(2, rate, 15))
    assert read(with_entries(CLOSED, entry)).entries == {0x101: entry}


def test_no_line_grows_with_its_tenant():
    giant = Entry(0x101, "f" * 128, frozenset(f"0x946dae03{n:08x}" for n in range(2000)), Qos())
    assert max(map(len, with_entries(CLOSED, giant).splitlines())) < 250


def test_a_file_never_ends_up_without_a_definition():
    emptied = read(with_entries(with_entries("# nothing of the administrator's\n", BLUE)))
    assert (emptied.opens, emptied.damage, emptied.entries) == (False, None, {})


def test_a_sound_line_among_ours_is_kept_unless_it_touches_a_tenant():
    ours, storage = with_entries(CLOSED, BLUE), "storage=0x20 : ALL ;  # mine\n"
    assert with_entries(ours.replace("# END", f"{storage}# END"), BLUE) == ours + storage
    intruded = ours.replace("# END", "mine=0x101 : ALL=full ;\n# END")
    assert read(intruded).damage
    assert with_entries(intruded, BLUE) == ours


def test_our_entries_are_known_without_their_markers():
    ours = with_entries(CLOSED, BLUE)
    bare = "".join(line for line in ours.splitlines(keepends=True) if not line.startswith("#"))
    assert read(bare).entries == {0x101: BLUE}
    assert with_entries(bare, BLUE) == ours


def test_a_file_cut_anywhere_in_our_part_can_be_rewritten():
    ours = with_entries(CLOSED, BLUE)
    for end in range(len(CLOSED), len(ours)):
        again = read(with_entries(ours[:end], BLUE))
        assert (again.mistake, again.damage, again.entries) == (None, None, {0x101: BLUE}), end


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_any_change_inside_our_entries_is_undone(data):
    below = "storage=0x20 : ALL ;\n"
    ours = with_entries(CLOSED, BLUE) + below
    start = data.draw(st.integers(ours.index("fm_blue"), ours.index("\n# END") - 1))
    end = data.draw(st.integers(start, min(start + 30, ours.index("\n# END"))))
    damaged = read(ours[:start] + data.draw(st.text(";:,=#x0 \n\r\xff", max_size=4)) + ours[end:])
    assert damaged.mistake is None
    assert damaged.entries.get(0x101, BLUE).ports <= BLUE.ports
    again = read_layout(replace(damaged, entries={0x101: BLUE}).render(SPARE))
    assert (again.damage, again.entries, again.theirs) == (None, {0x101: BLUE}, read(ours).theirs)


def test_a_port_whose_slot_0_the_administrator_has_taken_is_refused():
    with pytest.raises(Refused, match="slot 0"):
        edits.apply(Edit("create", BLUE, 1), read(f"storage=0x20,indx0 : {PORT} ;\n"), SPARE)


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "partitions.conf"
    path.write_bytes(b"old")
    return PartitionsFile(path)


def test_a_full_disk_leaves_the_file_as_it_was(file, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Refused, match="unchanged: No space left"):
        file.replace(b"old", b"new")
    assert [(each.name, each.read_bytes()) for each in file.path.parent.iterdir()] == [("partitions.conf", b"old")]


def test_a_crash_before_the_rename_leaves_the_file_whole(file, monkeypatch):
    at_the_crash = {}
    with monkeypatch.context() as patch:
        folder = file.path.parent
        patch.setattr(
            os, "fsync", lambda _: at_the_crash or at_the_crash.update({p: p.read_bytes() for p in folder.iterdir()})
        )
        file.replace(b"old", b"new")
    assert at_the_crash[file.path] == b"old" and len(at_the_crash) == 2

    for path, content in at_the_crash.items():
        path.write_bytes(content)
    file.replace(b"old", b"newer")
    assert [each.read_bytes() for each in folder.iterdir()] == [b"newer"]


def test_an_edit_made_meanwhile_is_not_overwritten(file):
    file.path.write_bytes(b"the administrator's")
    with pytest.raises(Temporary, match="someone else"):
        file.replace(b"old", b"new")
    assert file.read() == b"the administrator's"


def test_a_locked_folder_is_respected(file):
    folder = os.open(file.path.parent, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    with pytest.raises(Temporary, match="locked"), file.locked():
        pass
    os.close(folder)


def test_a_link_and_the_files_rights_are_kept(file):
    link = file.path.with_name("link")
    link.symlink_to(file.path)
    file.path.chmod(0o640)
    PartitionsFile(link).replace(b"old", b"new")
    assert (link.is_symlink(), file.read(), file.path.stat().st_mode & 0o777) == (True, b"new", 0o640)


def test_a_stale_pid_file_gets_no_other_process_signalled(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (tmp_path / "pid").write_text(f"{other.pid}\n")
        assert not Daemon(tmp_path / "pid").reload()
    assert other.returncode == 0
