import re
import textwrap

import pytest

from fabricmgr.domain import ibnetdiscover
from fabricmgr.domain.ibnetdiscover import DiscoveryError, read_ibnetdiscover
from tests.support.captures import capture, links_of

SMALL, XDR = capture("small"), capture("xdr-four-chip-switch")
PROGRESS = 'DR path slid 0; dlid 0; 0,1 -> new Switch {a0b1c20300aa0040} portnum 0 lid 0-0 ""\n'
WARNINGS = (
    "ibwarn: [4711] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1,9)\n"
    "src/query_smp.c:195; umad (DR path slid 0; dlid 0; 0,1,9 Attr 0x11:0) bad status 110; Connection timed out\n"
)
PROMPT = "\x1b]0;root@ufm1:~\x07\x1b[?2004h\x1b[01;32m[root@ufm1 ~]\x1b[00m# "


def each_line(change):
    return "".join(change(line) for line in SMALL.splitlines(keepends=True))


LOGS = {
    "prompts": f"[1] 4711\n{PROMPT}ibnetdiscover\n\x1b[?2004l\r{SMALL}[1]+  Done  sleep 1\n{PROMPT}exit\n",
    "script": SMALL.replace("\n", "\r\r\n"),
    "colours": re.sub(r"Switch|S-|\[\d+\]|leaf|NDR", "\x1b[01;31m\x1b[K\\g<0>\x1b[m\x1b[K", SMALL),
    "more": each_line(lambda line: f"\x1b[7m--More--(12%)\x1b[27m\r\x1b[K{line}"),
    "more-rubbed-out": each_line(lambda line: "--More--" + "\b \b" * 8 + line),
    "less-redrawn": each_line(lambda line: f"{line}:\x1b[K{line}" if line.startswith("[") else line),
    "timestamps": each_line(lambda line: f"[2026-03-02 10:15:00.123] {line}"),
    "pdsh": each_line(lambda line: f"ufm1: {line}"),
    "show-and-stderr": PROGRESS + WARNINGS + SMALL.replace("\n[34]", f"\n{WARNINGS}[34]"),
    "grouping": "Chassis 1 (guid 0xa0b1c20300aa0040)\n\n# Line Nodes\n" + SMALL.replace("[33]", "[33][ext 9]"),
    "byte-order-mark": "\ufeff" + SMALL[SMALL.index("Switch") :],
}


@pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)
def test_a_terminals_log_reads_as_the_bare_output_does(log):
    assert read_ibnetdiscover(log) == links_of("small")


def test_a_capture_cut_anywhere_is_refused_unless_nothing_is_lost():
    whole = links_of("small")
    for cut in range(0, len(SMALL), 7):
        for part in (SMALL[:cut], SMALL[cut:]):
            try:
                links = read_ibnetdiscover(part)
            except DiscoveryError:
                continue
            assert links == whole


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SMALL[SMALL.index("[33]") :], "the start is cut off"),
        (each_line(lambda line: textwrap.fill(line, 60) + "\n"), "wrapped"),
        (each_line(lambda line: line.expandtabs()[:80].rstrip() + "\n"), "cut short or wrapped"),
        (SMALL.replace('Switch\t65 "S-a0b1c20300aa0080"', ""), "lines are lost"),
        ("CA 7 1 0xa0b1c20300bb0010 4x NDR - SW 1 1 0xa0b1c20300aa0040 ( 'node1 mlx5_0' - 'leaf1' )", "-p"),
        (SMALL.encode("utf-16").decode(errors="replace")[:300], "UTF-8"),
    ],
    ids=["scrolled-away", "wrapped", "chopped", "lost-header", "ports-report", "utf-16"],
)
def test_a_damaged_log_is_refused_with_its_cause(text, cause):
    with pytest.raises(DiscoveryError, match=cause):
        read_ibnetdiscover(text)


def test_more_ports_than_a_subnet_can_have_are_refused(monkeypatch):
    monkeypatch.setattr(ibnetdiscover, "MAX_PORTS", 20)
    with pytest.raises(DiscoveryError, match="over 20 ports"):
        read_ibnetdiscover(SMALL)


def test_the_four_chips_of_an_xdr_switch_are_one_switch_whatever_is_built_into_it():
    inside = (
        '[146]\t"S-a0b1c20300aa1001"[146]\t# "MF0;leaf1:Q3400_RA/U2" lid 2 1xXDR\n'
        '[149]\t"R-a0b1c20300aa1008"[1](a0b1c20300aa1009)\t# "MF0;leaf1:Q3400_RA/U1/RT" lid 20 1xXDR\n',
        '[146]\t"S-a0b1c20300aa1000"[146]\t# "MF0;leaf1:Q3400_RA/U1" lid 1 1xXDR\n',
    )
    text = XDR + 'Rt\t8 "R-a0b1c20300aa1008"\t# "MF0;leaf1:Q3400_RA/U1/RT"\n'
    text += '[1](a0b1c20300aa1009)\t"S-a0b1c20300aa1000"[149]\t# lid 20 lmc 0 "MF0;leaf1:Q3400_RA/U1" lid 1 1xXDR\n'
    for lid, ports in enumerate(inside, 1):
        text = text.replace(f"port 0 lid {lid} lmc 0\n", f"port 0 lid {lid} lmc 0\n{ports}")
    assert read_ibnetdiscover(text) == read_ibnetdiscover(XDR)
    assert [(x.a.name, x.a.port, x.b.name, x.b.port, x.width, x.speed) for x in read_ibnetdiscover(XDR)] == [
        ("leaf1", 1, "node1 mlx5_0", 1, "4x", "XDR"),
        ("leaf1", 73, "spine1", 1, "4x", "XDR"),
        ("leaf2", 1, "node2 mlx5_0", 1, "4x", "XDR"),
        ("leaf2", 73, "spine1", 2, "4x", "XDR"),
    ]
