"""A site file, in YAML or JSON."""

import yaml

from fabricmgr.domain.errors import Rejected
from fabricmgr.models import yamlfile
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Site
from fabricmgr.models.yamlfile import MAX_ALIASED_VALUES, MAX_DEPTH, Place

__all__ = ["MAX_ALIASED_VALUES", "MAX_DEPTH", "Place", "dump", "load"]

_FORM = yamlfile.Form("site file", "racks", keywords=("mode", "pkey_policy", "members_by"))


def load(content: bytes) -> Site:
    """Raises `Rejected`, naming the fault and its line."""
    if len(content) > MAX_DOCUMENT_BYTES:
        raise Rejected("too_large", "A site document is limited to 64 MiB.")
    return yamlfile.load(content, _FORM, Site)


def dump(site: Site) -> str:
    """YAML that `load` reads back as the same site."""
    document = site.model_dump(mode="json", exclude_none=True)
    return yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=120)
