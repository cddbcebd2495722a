"""Small fabrics and their plans, written by hand after real ones. `small` has two nodes, four leaves and two spines."""

from pathlib import Path

from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover

FOLDER = Path(__file__).parents[1] / "domain" / "samples" / "fabrics"
NODES = {"node1": ["0xa0b1c20300bb0010", "0xa0b1c20300bb0012"], "node2": ["0xa0b1c20300bb0020", "0xa0b1c20300bb0022"]}
SITE_PORTS = {guid: (node, f"gpu{gpu}") for node, guids in NODES.items() for gpu, guid in enumerate(guids)}


def capture(name):
    return (FOLDER / f"{name}.ibnetdiscover").read_text()


def links_of(name):
    return read_ibnetdiscover(capture(name))


def plan(name):
    return (FOLDER / f"{name}.csv").read_text()
