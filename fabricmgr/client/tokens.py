"""Bearer tokens, and the access log."""

from collections.abc import Iterator
from datetime import datetime

from fabricmgr.client.base import Connection, checked, route
from fabricmgr.domain.access import Role
from fabricmgr.models.access_log import AccessEntry
from fabricmgr.models.tokens import Identity, IssuedToken, NewToken, SignInLink, Token


class Tokens(Connection):
    def whoami(self) -> Identity:
        return self._get(Identity, "/whoami")

    def tokens(self, *, tenant: str | None = None) -> Iterator[Token]:
        return self._list(Token, "/tokens", tenant=tenant)

    def create_token(
        self, name: str, role: Role, *, tenant: str | None = None, expires_at: datetime | None = None
    ) -> IssuedToken:
        """Issue a token. Only this reply holds it."""
        body = checked(NewToken, name=name, role=role, tenant=tenant, expires_at=expires_at)
        return self._call(IssuedToken, "POST", "/tokens", body=body)

    def revoke_token(self, id: int) -> None:
        self.request("DELETE", route("tokens", id))

    def sign_in_link(self) -> str:
        """An address that signs a browser in to the console as this token, once."""
        return self.url + self._call(SignInLink, "POST", "/sign-in-links").path

    def access_log(
        self,
        *,
        actor: str | None = None,
        address: str | None = None,
        request_id: str | None = None,
        refused: bool | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        page_size: int = 100,
    ) -> Iterator[AccessEntry]:
        """List each changing request, sign-in and refusal, newest first."""
        filters = {"actor": actor, "address": address, "request_id": request_id, "refused": refused}
        return self._list(AccessEntry, "/access-log", **filters, since=since, until=until, limit=page_size)
