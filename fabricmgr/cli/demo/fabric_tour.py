"""The tour on real OpenSM. After each step, smpquery reads every port, and each must hold exactly the right keys."""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.padding import Padding
from rich.text import Text

from fabricmgr.cli import output
from fabricmgr.cli.app import Failed
from fabricmgr.cli.demo.fabric_site import onboard
from fabricmgr.cli.demo.holdings import COLOURS
from fabricmgr.cli.demo.stage import Stage, until
from fabricmgr.cli.demo.tour import Narrator, check, heading
from fabricmgr.client.hostlist import fold
from fabricmgr.models.words import counted

Table = list[str] | None

# The top bit of a key makes the port a full member.
FULL_MEMBER = 0x8000
DEFAULT_LIMITED, DEFAULT_FULL = "0x7fff", "0xffff"
TRAYS_NEEDED = 3
RACKS_USED = 3


class FabricTour:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._client, self._narrator = stage, stage.client, Narrator()
        self._fabric = stage.sim("fabric")
        self._site = onboard(stage)
        roomy = {rack: hosts for rack, hosts in self._site.racks.items() if len(hosts) >= TRAYS_NEEDED}
        if len(roomy) < 2:
            raise Failed(
                f"The tour needs two racks, each with {TRAYS_NEEDED} named hosts that have a port for every GPU. "
                f"This capture has {counted(len(roomy), 'such rack')}."
            )
        self._racks = sorted(roomy, key=lambda rack: -len(roomy[rack]))[:RACKS_USED]
        first, second = (roomy[rack] for rack in self._racks[:2])
        self._blue, self._gold, self._spare = [first[0], second[0]], [first[1], second[1]], first[2]
        taken = {*self._blue, *self._gold, self._spare}
        self._rest = [host for rack in self._racks for host in roomy[rack] if host not in taken]

    def play(self) -> None:
        self._client.create_tenant("blue", description="Pre-training")
        self._client.create_tenant("gold", description="Inference")
        output.say()
        self._expect("No port is in a tenant's PKey yet.")
        self._narrator.play(self._span_racks, self._grow, self._fail_midway, self._shrink, self._break_the_file)
        heading("At the end")
        check("No write to a rack mixed two tenants.", not self._stage.sim("violations"))
        check("fabricmgr's own audit says: isolated.", self._client.audit().verdict == "isolated")

    def smpquery(self) -> str:
        """Give a shell command that reads the table of one of Gold's ports."""
        lid = self._fabric["lids"][min(self._site.ports[self._gold[0]])]
        variables = [f"{name}={value}" for name, value in self._fabric["environment"].items() if name != "PATH"]
        command = shlex.join(["env", *variables, self._fabric["smpquery"], "pkeys", str(lid)])
        return f"(cd {shlex.quote(self._fabric['folder'])} && {command})"

    def _span_racks(self) -> None:
        heading(
            "1/5  Two tenants, each across two racks", "Between racks, traffic takes InfiniBand: each needs a PKey."
        )
        self._narrator.run("allocate", self._client.allocate, "blue", fold(self._blue))
        self._narrator.run("allocate", self._client.allocate, "gold", fold(self._gold))
        self._expect("Each tenant's ports hold its key, and no other port does.", blue=self._blue, gold=self._gold)

    def _grow(self) -> None:
        heading("2/5  Blue grows", "It keeps its PKey, so that its running jobs are not cut.")
        pkey = self._key("blue")
        self._narrator.run("allocate", self._client.allocate, "blue", fold(self._rest))
        self._expect("The new trays' ports have joined.", blue=self._blue + self._rest, gold=self._gold)
        check(f"Blue's key is still {pkey}.", self._key("blue") == pkey)

    def _fail_midway(self) -> None:
        heading(
            "3/5  Gold swaps a tray, and a controller refuses",
            "The new tray joins, and we tell the rack to refuse the old one's removal. Half a swap must not remain.",
        )
        sim, rack, joining = self._stage.sim, self._racks[0], sorted(self._site.ports[self._spare])
        before, joined = sim("state", device=self._racks), [self._key("gold"), DEFAULT_LIMITED]
        gate = sim("fault", device=rack, kind="gate_after", call="add")
        refusal = sim("fault", device=rack, kind="refuse", call="remove")
        with ThreadPoolExecutor(1) as background:
            wanted = fold([self._spare, self._gold[1]])
            attempt = background.submit(self._narrator.run_to_failure, "set", self._client.set_gpus, "gold", wanted)

            def has_joined() -> bool:
                return all(table == joined for table in sim("tables", ports=joining).values())

            try:
                until("the new tray's ports to join", lambda: attempt.done() or has_joined(), *self._stage.programs)
                seen_midway = not attempt.done()
            finally:
                sim("clear_faults", id=gate["id"])
            failed = attempt.result()
        self._expect("Every table is as it was before.", blue=self._blue + self._rest, gold=self._gold)
        check(f"Midway, the ports of {self._spare} did hold Gold's key.", seen_midway)
        check("The controller did refuse.", sim("faults", id=refusal["id"])[0]["fired"] == 1)
        check("The operation was rolled back.", failed is not None and failed.state == "rolled_back")
        check("The racks are exactly as before.", sim("state", device=self._racks) == before)

    def _shrink(self) -> None:
        heading("4/5  Blue shrinks, and then to one rack", "A port loses the key when its GPU leaves the tenant.")
        self._narrator.run("release", self._client.release, "blue", fold(self._rest))
        self._expect("The released trays' ports have left.", blue=self._blue, gold=self._gold)
        output.say()
        self._narrator.run("release", self._client.release, "blue", self._blue[1])
        self._expect("In one rack Blue needs no PKey, and its key is gone from every port.", gold=self._gold)

    def _break_the_file(self) -> None:
        heading(
            "5/5  Someone breaks OpenSM's partitions file",
            "One bad line makes OpenSM open the whole fabric. Our records stay right; only the tables can tell.",
        )
        sim, file = self._stage.sim, Path(self._fabric["partitions_file"])
        sound = file.read_text()
        ports = {"one": min(self._site.ports[self._blue[0]]), "other": min(self._site.ports[self._gold[0]])}
        check("So far, the audit says: isolated.", self._client.audit().verdict == "isolated")
        output.say()
        output.say("An administrator adds a line with a stray semicolon.")
        sim("write_partitions", text=";\n", append=True)
        self._await_verdict("breached")
        check("smpquery agrees: Blue's port can now reach Gold's.", sim("can_talk", **ports))
        output.say()
        output.say("The administrator removes that line, and spoils one of ours by accident.")
        before, _, after = sound.partition(ports["other"])
        sim("write_partitions", text=f"{before}; ;{after}")
        until("our entries to be written again", lambda: file.read_text() == sound, *self._stage.programs)
        until("the fabric to close", lambda: not sim("can_talk", **ports), *self._stage.programs)
        self._await_verdict("isolated")
        output.say()
        self._expect("fabricmgr has written its entries again, and the fabric is closed.", gold=self._gold)

    def _await_verdict(self, verdict: str) -> None:
        started = time.monotonic()
        until(f"the audit to say {verdict}", lambda: self._client.audit().verdict == verdict, *self._stage.programs)
        output.say(f"After {time.monotonic() - started:.1f} s, fabricmgr's audit says: ", output.state(verdict))

    def _key(self, tenant: str) -> str:
        """Give the tenant's PKey as it stands in a full member's table."""
        return f"{int(self._client.tenant(tenant).pkey or '0', 16) | FULL_MEMBER:#06x}"

    def _expect(self, claim: str, **tenants: Iterable[str]) -> None:
        """Check every port of the fabric: these tenants' hosts have their keys, and nobody has any other."""
        tables: dict[str, Table] = self._stage.sim("tables")
        keys = {tenant: self._key(tenant) for tenant in tenants}
        expected: dict[str, Table] = {port: [DEFAULT_LIMITED] for port in tables}
        expected[self._fabric["sm_port"]] = [DEFAULT_FULL]
        for tenant, hosts in tenants.items():
            expected |= {port: [keys[tenant], DEFAULT_LIMITED] for host in hosts for port in self._site.ports[host]}
        self._show(tables, {key: tenant for tenant, key in keys.items()})
        for port in [port for port in expected if tables.get(port) != expected[port]][:5]:
            output.say(f"  Port {port} holds {tables.get(port)}, and should hold {expected[port]}.")
        check(claim, tables == expected and len(set(keys.values())) == len(keys))

    def _show(self, tables: Mapping[str, Table], owners: Mapping[str, str]) -> None:
        host_of = {port: host for host, ports in self._site.ports.items() for port in ports}
        alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for port, table in tables.items():
            alike[("no answer",) if table is None else tuple(table) or ("empty",)].append(port)
        rows = []
        for keys, ports in sorted(alike.items()):
            if owner := owners.get(keys[0]):
                who = f"{owner}: {fold({host_of.get(port, 'unnamed') for port in ports})}"
            else:
                who = "the subnet manager" if ports == [self._fabric["sm_port"]] else "no tenant"
            rows.append(
                (" ".join(keys), counted(len(ports), "port"), output.text(who, COLOURS.get(owner or "", "dim")))
            )
        output.say(Text(f"smpquery reads the tables of all {len(tables)} host ports", "bold dim"))
        output.out.print(Padding(output.grid([""] * 3, rows), (0, 0, 0, 2), expand=False))
        output.say()
