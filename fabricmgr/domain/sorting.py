"""Names in the order that people expect."""

import re


def natural_order(name: str) -> tuple[list[str], str]:
    """A sort key that puts leaf2 before leaf10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)], name
