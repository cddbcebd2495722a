import pytest

from fabricmgr.cli.draining import REASON, read_nodes


@pytest.mark.parametrize(
    ("state", "reason", "may_drain", "may_resume"),
    [
        ("IDLE", None, True, False),
        ("ALLOCATED", None, True, False),
        ("DOWN+NOT_RESPONDING", "Not responding", True, False),
        ("DOWN", "new DIMMs [soon]", False, False),
        ("IDLE+DRAIN", "fabricmgr: my own note", False, False),
        ("IDLE+NOT_RESPONDING", REASON, True, False),
        ("MIXED+DRAIN", REASON, False, True),
        ("DOWN+DRAIN+NOT_RESPONDING", f"{REASON} : Not responding", False, True),
        ("IDLE+DRAIN", f"{REASON} : Prolog error", False, False),
    ],
)
def test_only_a_node_that_nobody_else_has_a_reason_for_is_touched(state, reason, may_drain, may_resume):
    lines = ["NodeName=n1 CoresPerSocket=1", f"   State={state} ThreadsPerCore=1", "   Comment=State=DRAIN Reason=no"]
    lines += [f"   Reason={reason} [root@2026-03-01T03:00:00]"] * bool(reason)
    node = read_nodes("\n".join(lines) + "\n\nNodeName=n2\n   State=IDLE\n")["n1"]
    assert (node.may_drain, node.may_resume) == (may_drain, may_resume)
