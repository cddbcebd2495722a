"""What ibsim cannot show: M_Keys, switches that enforce partitions, and adapters that move or lie."""

import struct
from dataclasses import dataclass, field

import pytest

from fabricmgr.domain.devices import Unreachable
from fabricmgr.domain.witness import PortTable
from fabricmgr_adapters.agent.fabric import Fabric
from fabricmgr_adapters.agent.mad import Attribute
from fabricmgr_adapters.agent.main import AgentSettings, main
from fabricmgr_adapters.agent.mkeys import KeySource
from fabricmgr_adapters.agent.probe import Probe, ProbeError

LOCAL, A, B, SWITCH = (f"0x946dae03001000{n:02x}" for n in (1, 2, 3, 0x99))


@dataclass
class Adapter:
    guid: str
    slots: dict = field(default_factory=lambda: {0: 0x7FFF})
    m_key: int = 0
    description: str = "host mlx5_0"
    copy: dict | None = None  # Its switch port's table, if the switch enforces one.


class Wires:
    """One switch with three ports, which answers queries as the specification says."""

    guid = LOCAL

    def __init__(self):
        self.switch = Adapter(SWITCH)
        self.ports = {1: Adapter(LOCAL), 2: Adapter(A), 3: Adapter(B)}
        self.wrong_keys = 0

    def get(self, route, m_key, attribute, modifier=0):
        hops = [int(hop) for hop in route.split(",")]
        node = self.switch if len(hops) == 2 else self.ports[hops[2] if hops[2:] else 1]
        if m_key != node.m_key:
            self.wrong_keys += 1
            return None
        reply = bytearray(64)
        match attribute:
            case Attribute.NODE_INFO:
                reply[2:4] = (2, 4) if node is self.switch else (1, 1)
                reply[20:30], reply[36] = bytes.fromhex(node.guid[2:]) + (128).to_bytes(2), 1
            case Attribute.NODE_DESCRIPTION:
                reply[: len(node.description)] = node.description.encode()
            case Attribute.SWITCH_INFO:
                reply[15] = 32
            case Attribute.PORT_INFO if node is self.switch:
                far = self.ports.get(modifier)
                reply[32], reply[43] = 4 if far else 1, 0x0C if far and far.copy else 0
            case Attribute.PKEY_TABLE:
                slots = self.ports[modifier >> 16].copy if node is self.switch else node.slots
                reply[:] = struct.pack(">32H", *(slots.get(32 * (modifier & 0xFFFF) + n, 0) for n in range(32)))
        return bytes(reply)


class InProcess:
    def __init__(self, wires):
        self._probe = Probe(wires)

    def __getattr__(self, name):
        async def call(argument):
            return getattr(self._probe, name)(argument)

        return call


@pytest.fixture
def wires():
    return Wires()


def fabric_on(wires, keys=None):
    return Fabric(InProcess(wires), keys or KeySource())


async def test_the_whole_table_is_read_holes_and_all(wires):
    wires.ports[2].slots = {0: 0x8000, 3: 0x7FFF, 127: 0x8101}
    assert (await fabric_on(wires).tables()).own[A] == PortTable(frozenset({0x101}), frozenset({0x7FFF}), None)


async def test_ports_that_swapped_cables_are_not_taken_for_each_other(wires):
    wires.ports[2].slots = {0: 0x8101}
    fabric = fabric_on(wires)
    before = await fabric.tables()
    wires.ports[2], wires.ports[3] = wires.ports[3], wires.ports[2]
    assert (await fabric.tables([A, B])).own == {A: before.own[A], B: before.own[B]}


async def test_a_port_that_moved_is_not_taken_for_down_by_a_write(wires):
    fabric = fabric_on(wires)
    await fabric.tables()
    wires.ports[4] = wires.ports.pop(2)
    assert A in (await fabric.tables([A], down_since=float("inf"))).own


async def test_an_adapter_cannot_hide_behind_a_name_or_anothers_guid(wires):
    wires.ports[2].description = "Mellanox Technologies Aggregation Node"
    wires.ports[4] = Adapter(B, {0: 0xFFFF})
    tables = await fabric_on(wires).tables()
    assert A in tables.own
    assert tables.own[B].full == {0x7FFF}


async def test_the_switchs_copy_is_read_where_it_is_enforced(wires):
    wires.ports[2].copy = {0: 0x8101}
    assert (await fabric_on(wires).tables()).at_switch == {A: PortTable(frozenset({0x101}), frozenset(), 0x101)}


async def test_one_m_key_serves_every_port(wires):
    for node in (wires.switch, *wires.ports.values()):
        node.m_key = 0xFEED
    assert (await fabric_on(wires, KeySource(0xFEED)).tables()).own.keys() == {LOCAL, A, B}
    with pytest.raises(ProbeError, match="M_Key"):
        await fabric_on(wires).tables()


async def test_each_port_gets_its_own_m_key_and_none_gets_a_guess(wires, tmp_path):
    for m_key, node in enumerate((wires.switch, *wires.ports.values()), 0xA0):
        node.m_key = m_key
    known = wires.switch, wires.ports[1], wires.ports[2]
    (tmp_path / "guid2mkey").write_text("".join(f"{node.guid} {node.m_key:#018x}\n\n" for node in known))
    cables = [f"{SWITCH}:{port} {node.guid}:1\n{node.guid}:1 {SWITCH}:{port}\n" for port, node in wires.ports.items()]
    (tmp_path / "neighbors").write_text("\n".join(cables))

    tables = await fabric_on(wires, KeySource(None, tmp_path / "guid2mkey")).tables([A, B])
    assert (tables.own.keys(), tables.unreadable, wires.wrong_keys) == ({A}, {B: "silent"}, 0)


async def test_a_bad_line_of_keys_is_not_quoted(wires, tmp_path):
    (tmp_path / "guid2mkey").write_text(f"{A} 0x5ec2e75ec2e7 oops\n")
    (tmp_path / "neighbors").touch()
    with pytest.raises(Unreachable, match="line 1") as refusal:
        await fabric_on(wires, KeySource(None, tmp_path / "guid2mkey")).tables()
    assert "5ec2e7" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "arguments", "complaint"),
    [
        ({"TOKEN": ""}, [], "Set FABRICMGR_AGENT_TOKEN"),
        ({"TOKEN": " \n"}, [], "Set FABRICMGR_AGENT_TOKEN"),
        ({"M_KEY": "5ec2e7"}, [], "FABRICMGR_AGENT_M_KEY must be 0x"),
        ({"TLS_CERT_FILE": "missing.pem"}, [], "TLS_CERT_FILE"),
        ({}, ["--partitions", __file__], "go together"),
        ({}, ["--partitions", "missing.conf", "--pid-file", "pid"], "There is no file missing.conf"),
        ({}, ["--known-sm", "sm01"], "--known-sm"),
        ({}, ["--spare-pkey", "0x7fff"], "--spare-pkey"),
    ],
)
def test_the_agent_refuses_to_start(monkeypatch, settings, arguments, complaint):
    monkeypatch.setattr("fabricmgr.logs.configure", lambda _: None)
    for name, value in ({"TOKEN": "a-token"} | settings).items():
        monkeypatch.setenv(f"FABRICMGR_AGENT_{name}", value)
    with pytest.raises(SystemExit, match=complaint) as refusal:
        main(["--port", "0", *arguments])
    assert "5ec2e7" not in str(refusal.value)


def test_secrets_can_come_from_files_as_editors_save_them(monkeypatch, tmp_path):
    for name, text in (("TOKEN", "\ufeffa-token\r\n"), ("M_KEY", "0xFEED\n")):
        (tmp_path / name).write_text(text)
        monkeypatch.setenv(f"FABRICMGR_AGENT_{name}_FILE", str(tmp_path / name))
    assert (AgentSettings().token, AgentSettings().m_key) == ("a-token", 0xFEED)
