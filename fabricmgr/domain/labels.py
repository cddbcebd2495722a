"""The Kubernetes node labels that fabricmgr keeps. The first two are Topograph's, so that its users' jobs still fit."""

from collections.abc import Mapping

DOMAIN_LABEL = "accelerator.topograph.run/domain"
TIER_LABEL = "fabric.topograph.run/tier-"
OWNER_LABEL = "fabricmgr/tenant"


def label_changes(tenant: str, have: Mapping[str, str], want: Mapping[str, str]) -> dict[str, str | None]:
    """What to set on a node, None meaning remove. A node that the tenant neither has nor had is left alone."""
    if not want and have.get(OWNER_LABEL) != tenant:
        return {}
    ours = (key for key in have if key in (DOMAIN_LABEL, OWNER_LABEL) or key.startswith(TIER_LABEL))
    return {key: want.get(key) for key in sorted({*ours, *want}) if have.get(key) != want.get(key)}
