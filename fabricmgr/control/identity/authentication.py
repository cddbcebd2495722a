"""Where every credential is checked, and where failures are counted by address."""

import ipaddress
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

from fabricmgr.control.identity import tokens
from fabricmgr.control.identity.oidc import Provider
from fabricmgr.control.replica.process import Replica
from fabricmgr.domain.access import Caller
from fabricmgr.domain.audience import ForAnyone
from fabricmgr.domain.errors import Rejected

log = structlog.get_logger()
_WINDOW_S = 60
_MOST_ADDRESSES = 50_000


class Throttle:
    """Limits failed sign-ins. Each process counts for itself, in memory, so a good sign-in costs nothing."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = per_minute
        self._clock = clock
        self._windows: OrderedDict[str, tuple[float, int]] = OrderedDict()  # when each ends, and its failures

    @contextmanager
    def attempt(self, address: str) -> Iterator[None]:
        """Counts an `unauthenticated` raised inside, and past the limit raises `rate_limited` in its place.

        Success is never refused: many clients can share one address, and one of them must not lock out the rest.
        """
        try:
            yield
        except Rejected as error:
            if error.code == "unauthenticated" and self._count(address) > self._limit:
                raise _too_many() from None
            raise

    def check(self, address: str) -> None:
        """Refuse before trying, for an attempt that would cost a call to the identity provider."""
        ends, failures = self._windows.get(origin_of(address), (0, 0))
        if failures >= self._limit and ends > self._clock():
            raise _too_many()

    def _count(self, address: str) -> int:
        now, origin, windows = self._clock(), origin_of(address), self._windows
        while windows and (next(iter(windows.values()))[0] <= now or len(windows) > _MOST_ADDRESSES):
            windows.popitem(last=False)
        ends, failures = windows.get(origin, (now + _WINDOW_S, 0))
        windows[origin] = ends, failures + 1
        if failures == self._limit:
            log.warning("too many failed sign-ins", address=origin)
        return failures + 1


def origin_of(address: str) -> str:
    """What failures are counted against: an address, or its /64, since one IPv6 host can use all of that."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address[:64]
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))


def _too_many() -> Rejected:
    return Rejected(
        "rate_limited", ForAnyone("Too many sign-ins from your address have failed. Try again in a minute.")
    )


class Gate:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.throttle = Throttle(replica.settings.sign_in_failures_per_minute)
        self.oidc = Provider(replica) if replica.settings.oidc_issuer else None

    async def admit(self, token: str, address: str) -> Caller:
        """Identify a caller by one of our tokens, or by a JWT from the identity provider."""
        with self.throttle.attempt(address):
            if self.oidc and token.startswith("eyJ") and token.count(".") == 2:
                return (await self.oidc.bearer(token)).caller
            return await tokens.authenticate(self._replica, token)
