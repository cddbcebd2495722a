"""Nodes' health, and repairs."""

from itertools import islice
from typing import Annotated

from cyclopts import App, Parameter

from fabricmgr.cli import output
from fabricmgr.cli.app import Failed, Json, app
from fabricmgr.cli.commands.maintenance import MAINTENANCE
from fabricmgr.client import Client
from fabricmgr.domain.repairs import HALTS
from fabricmgr.models.health import NodeHealth, Repair

health = app.command(App(name="health", help="Nodes' health, from every source.", group=MAINTENANCE))
repairs = app.command(App(name="repairs", help="Tenants' failed trays, and what was done.", group=MAINTENANCE))

Limit = Annotated[int, Parameter(help="The most to show.", validator=lambda _, limit: _check_limit(limit))]


@health.default
def list_health(
    node: str | None = None,
    /,
    *,
    rack: str | None = None,
    all: Annotated[bool, Parameter(help="Also the nodes that are healthy.")] = False,
    json: Json = False,
) -> None:
    """List the nodes that are unhealthy or flap, or show one."""
    with Client() as client:
        found = list(client.node_health(node=node, rack=rack, troubled=None if all or node else True))
    if json:
        output.print_json(found)
        return
    output.table(
        ("node", "rack", "health", "since", "why"),
        [
            (n.node, n.rack, output.state(n.word), output.ago(n.sources[0].started_at) if n.sources else None, _why(n))
            for n in found
        ],
        empty="No node is unhealthy or flaps.",
    )


@health.command
def history(node: str | None = None, /, *, limit: Limit = 50, json: Json = False) -> None:
    """List past and present failures, newest first."""
    with Client() as client:
        found = list(islice(client.node_failures(node), limit))
    if json:
        output.print_json(found)
        return
    output.table(
        ("node", "source", "began", "ended", "reason"),
        [(each.node, each.source, each.started_at, each.ended_at, each.reason) for each in found],
        empty="No failure is on record.",
    )


@health.command
def report(
    node: str,
    /,
    *,
    failed: Annotated[str | None, Parameter(help="It is unhealthy, for this reason.")] = None,
    healthy: Annotated[bool, Parameter(help="Withdraw what this source said.")] = False,
    source: Annotated[str, Parameter(help="Who says so. A tenant's admin always speaks as `tenant`.")] = "operator",
    json: Json = False,
) -> None:
    """Say that a node has failed, or has recovered. A tenant with automatic repair gets a spare at once."""
    if healthy == (failed is not None):
        raise Failed("Give either --failed REASON or --healthy.")
    with Client() as client:
        now = client.report_health(node, source=source, healthy=healthy, reason=failed)
    if json:
        output.print_json(now)
    else:
        output.say(f"{now.node} is ", output.state(now.word), f". {_why(now)}".rstrip())


def _why(node: NodeHealth) -> str:
    reasons = [f"{each.source}: {each.reason}" for each in node.sources]
    reasons += [f"for sale again {output.ago(node.steady_at)}"] if node.steady_at else []
    return "; ".join(reasons + ["a hot spare"] * node.spare)


@repairs.default
def list_repairs(
    *,
    tenant: str | None = None,
    node: Annotated[str | None, Parameter(help="The failed tray, or the spare.")] = None,
    open: Annotated[bool, Parameter(help="Only those that have not ended.")] = False,
    limit: Limit = 50,
    json: Json = False,
) -> None:
    """List tenants' failed trays, newest first, with what was done and what each waits for."""
    with Client() as client:
        found = list(islice(client.repairs(tenant=tenant, node=node, open=open or None), limit))
        status = client.repair_status()
    if json:
        output.print_json(found)
    else:
        output.table(
            ("id", "tenant", "tray", "failed", "state", "spare", "reason", "waiting for"),
            [
                (r.id, r.tenant, r.node, output.ago(r.created_at), output.state(r.state), r.spare, r.reason, _wait(r))
                for r in found
            ],
            empty="No tenant has a failed tray." if open else "No repair is on record.",
        )
    if status and status.halted:
        output.warn(f"Automatic repairs have stopped. {HALTS.get(status.halted, '')}")


def _wait(repair: Repair) -> str | None:
    return f"It leaves {output.ago(repair.leaves_at)}." if repair.waiting_code == "grace" else repair.waiting_for


@repairs.command
def resume(*, json: Json = False) -> None:
    """Let automatic repairs go on after they have stopped, with a fresh hour's allowance."""
    with Client() as client:
        status = client.resume_repairs()
    if json:
        output.print_json(status)
    else:
        output.say(f"Automatic repairs are running: {status.repairs_this_hour} of {status.repairs_per_hour} this hour.")


def _check_limit(limit: int) -> None:
    if limit < 1:
        raise ValueError("Give 1 or more.")
