"""What fabricmgr keeps on Kubernetes nodes. The first two labels are Topograph's, so that its users' jobs still fit."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TypeAlias

DOMAIN_LABEL = "accelerator.topograph.run/domain"
TIER_LABEL = "fabric.topograph.run/tier-"
OWNER_LABEL = "fabricmgr/tenant"
SLINKY_ANNOTATION = "topology.slinky.slurm.net/spec"
FAILED_TAINT = "fabricmgr/failed"

Labels: TypeAlias = Mapping[str, str]


def match_nodes(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """The cluster's name for each of our nodes: the same, or the only one that differs just by having a DNS domain."""
    qualified = defaultdict(list)
    for name in theirs:
        qualified[name.partition(".")[0]].append(name)
    matches = {}
    for name in ours:
        short = name.partition(".")[0]
        alike = [other for other in qualified[short] if short in (name, other) and other not in ours]
        if name in theirs or len(alike) == 1:
            matches[name] = name if name in theirs else alike[0]
    claims = Counter(matches.values())
    return {name: node for name, node in matches.items() if claims[node] == 1}


def match_hosts(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Match as `match_nodes` does, whatever the case of either side's names."""
    our_spelling, their_spelling = ({name.lower(): name for name in names} for names in (ours, theirs))
    return {
        our_spelling[name]: their_spelling[node] for name, node in match_nodes(our_spelling, their_spelling).items()
    }


def label_changes(tenant: str, have: Labels, want: Labels) -> dict[str, str | None]:
    """What to set on a node, None meaning remove. A node that the tenant neither has nor had is left alone."""
    if not want and have.get(OWNER_LABEL) != tenant:
        return {}
    ours = (key for key in have if key in (DOMAIN_LABEL, OWNER_LABEL) or key.startswith(TIER_LABEL))
    return {key: want.get(key) for key in sorted({*ours, *want}) if have.get(key) != want.get(key)}
