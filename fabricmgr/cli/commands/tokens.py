"""Bearer tokens."""

import sys
from datetime import UTC, datetime
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli import output, times
from fabricmgr.cli.app import ACCESS, Json, Yes, app, token
from fabricmgr.client import Client
from fabricmgr.domain.access import Role


@token.command
def create(
    name: str,
    /,
    *,
    role: Role,
    tenant: Annotated[str | None, Parameter(help="For the roles tenant and tenant_admin.")] = None,
    expires: Annotated[str | None, Parameter(help="A date, a time, or a span from now such as 30d.")] = None,
    json: Json = False,
) -> None:
    """Issue a token, and print it this once."""
    with Client() as client:
        issued = client.create_token(name, role, tenant=tenant, expires_at=times.future(expires))
    if json:
        output.print_json(issued)
    else:
        output.say(issued.token)
        output.note(f"That is token {issued.id}. Keep it now: it cannot be shown again.")


@token.command(name="list")
def list_tokens(*, tenant: str | None = None, json: Json = False) -> None:
    """List the tokens, without their secrets."""
    with Client() as client:
        found = list(client.tokens(tenant=tenant))
    if json:
        output.print_json(found)
        return
    output.table(
        ("id", "name", "role", "tenant", "created", "by", "expires"),
        [(t.id, t.name, t.role, t.tenant, t.created_at, t.created_by, t.expires_at) for t in found],
        empty="There are no tokens.",
    )


@token.command
def revoke(id: int, /, *, yes: Yes = False, json: Json = False) -> None:
    """End a token, by the id that `token list` shows. On a terminal, asks before it ends the last admin token."""
    with Client() as client:
        working = (each for each in client.tokens() if not each.expires_at or each.expires_at > datetime.now(UTC))
        if [each.id for each in working if each.role == "admin"] == [id]:
            output.warn(
                "This is the last admin token. Unless the server's settings hold one, "
                "no token can issue another until the server restarts and prints a new one."
            )
            output.confirm("Revoke it?", yes=yes or not sys.stdin.isatty())
        client.revoke_token(id)
    if json:
        output.print_json(None)
    else:
        output.say(f"Revoked token {id}.")


@app.command(group=ACCESS)
def whoami(*, json: Json = False) -> None:
    """Show which server this is, and who it takes you for."""
    with Client() as client:
        identity = client.whoami()
    if json:
        output.print_json(identity)
    else:
        output.fields({"Server": client.url, "Name": identity.name, "Role": identity.role, "Tenant": identity.tenant})


@app.command(name="sign-in", group=ACCESS)
def sign_in() -> None:
    """Print a link that signs a browser in to the console as you, once."""
    with Client() as client:
        output.say(client.sign_in_link())
