"""Drain failed trays in Slurm, and resume them when they are well. A node's reason says whose drain it is."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fabricmgr.cli import output, programs
from fabricmgr.domain.errors import some
from fabricmgr.domain.labels import match_hosts
from fabricmgr.topology.view import Topology

REASON = "fabricmgr: the tray has failed"
SCONTROL_S = 60
_SILENT = "Not responding"  # Slurm's own reason, which it drops by itself when the node answers again
_OURS = (REASON, f"{REASON} : {_SILENT}")


class SlurmNode(NamedTuple):
    drained: bool
    reason: str

    @property
    def may_drain(self) -> bool:
        """Any other reason is an administrator's or a health check's, and a drain would overwrite it.

        Ours can outlive its drain: if slurm.conf sets a node's State, a reconfigure keeps only the reason.
        """
        return not self.drained and self.reason in ("", _SILENT, *_OURS)

    @property
    def may_resume(self) -> bool:
        return self.drained and self.reason in _OURS


def drain(topology: Topology) -> Iterator[str]:
    """Make one pass, and yield what the user should be warned of. A tray that has left is never resumed."""
    nodes = read_nodes(programs.run(["scontrol", "--all", "show", "nodes"], SCONTROL_S))
    held = [host.name for host in topology.ordered]
    names = match_hosts([*held, *topology.failed], nodes)
    if absent := [name for name in held if name not in names]:
        yield f"Slurm has no node for {some(absent)}. Add it to slurm.conf, or it will get no jobs."
    if failed := [node for name, node in names.items() if name in topology.failed and nodes[node].may_drain]:
        _update(failed, "State=DRAIN", f"Reason={REASON}")
        output.note(f"Drained {some(failed)}.")
    if well := [node for name, node in names.items() if name not in topology.failed and nodes[node].may_resume]:
        _update(well, "State=RESUME")
        output.note(f"Resumed {some(well)}.")


def read_nodes(shown: str) -> Mapping[str, SlurmNode]:
    """Read what `scontrol show nodes` prints. Slurm ends a reason with who gave it and when."""
    nodes = {}
    for record in re.split(r"^NodeName=", shown, flags=re.MULTILINE)[1:]:
        state = re.search(r"^ +State=(\S+)", record, re.MULTILINE)
        reason = re.search(r"^ +Reason=(.*?)(?: \[[^][]*@[^][]*\])? *$", record, re.MULTILINE)
        nodes[record.split()[0]] = SlurmNode(bool(state and "DRAIN" in state[1]), reason[1] if reason else "")
    return nodes


def _update(nodes: list[str], *settings: str) -> None:
    programs.run(["scontrol", "update", f"NodeName={','.join(nodes)}", *settings], SCONTROL_S)
