"""The commands, by subject. Importing a module here adds its commands to `fabricmgr.cli.app`.

So that every command starts quickly, one that needs the server, the store or a driver imports it when it runs.
"""

import sys
from importlib import import_module

from fabricmgr.discovery import import_all

# The first words that each module has commands under. A word that is not listed works too, and starts more slowly.
WORDS = {
    "access_log": ("access-log",),
    "allocation": ("allocate", "release", "set"),
    "cabling": ("cabling",),
    "evidence": ("report",),
    "fleet": ("audit", "gpus", "hosts", "racks", "subnets"),
    "hardware": ("inventory",),
    "health": ("health", "repairs"),
    "history": ("events", "operations"),
    "incidents": ("incidents",),
    "kubernetes": ("kubernetes",),
    "maintenance": ("cordon", "maintenance", "node", "pause", "replace", "resume", "uncordon", "wiped"),
    "onboarding": ("adopt", "doctor", "site"),
    "reservations": ("capacity", "reservation"),
    "site": ("site", "trust"),
    "tenantfiles": ("apply", "diff", "export"),
    "tenants": ("tenant",),
    "tokens": ("sign-in", "token", "whoami"),
    "topology": ("topology",),
    "usage": ("usage",),
    "windows": ("notices", "window"),
    "webhooks": ("webhook",),
}


def load(word: str) -> None:
    """Import the commands that start with this word, or all of them if it is not listed."""
    modules = [module for module, words in WORDS.items() if word in words]
    for module in modules:
        import_module(f"{__name__}.{module}")
    if not modules:
        import_all(sys.modules[__name__])
