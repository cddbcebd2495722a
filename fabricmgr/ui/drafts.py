"""Bring into a draft of the site what others have changed since it was made."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fabricmgr.models.site import Rack, Site, Subnet


@dataclass(frozen=True, slots=True)
class Merged:
    fields: dict[str, Any]  # of a `Site`, not yet checked
    theirs: list[str]  # what was taken from the site
    contested: list[str]  # what both sides changed, where the draft's version stays


def basis(site: Site) -> dict[str, str]:
    """A digest of each setting and device, which is all that a draft needs to remember of the site it came from."""
    return {name: hashlib.sha256(repr(part).encode()).hexdigest()[:12] for name, part in _parts(site).items()}


def merge(draft: Site, began_with: Mapping[str, str], site: Site) -> Merged:
    ours, theirs, parts, newer = basis(draft), basis(site), _parts(draft), _parts(site)
    changed = [
        name for name in {**began_with, **theirs} if theirs.get(name) not in (began_with.get(name), ours.get(name))
    ]
    taken = [name for name in changed if ours.get(name) == began_with.get(name)]
    parts |= {name: newer.get(name) for name in taken}
    fields = {name: part for name, part in parts.items() if name in Site.model_fields} | {
        "racks": [part for part in parts.values() if isinstance(part, Rack)],
        "subnets": [part for part in parts.values() if isinstance(part, Subnet)],
    }
    return Merged(fields, taken, [name for name in changed if name not in taken])


def _parts(site: Site) -> dict[str, object]:
    settings = {name: value for name, value in site if name not in ("racks", "subnets")}
    racks = {f"rack {rack.name.lower()}": rack for rack in site.racks}
    return settings | racks | {f"subnet {subnet.name.lower()}": subnet for subnet in site.subnets}
