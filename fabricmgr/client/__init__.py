"""A typed, synchronous client of the REST API. Its models are those of `fabricmgr.models`."""

from fabricmgr.client.declarations import Declarations
from fabricmgr.client.errors import ApiError, ClientError, InvalidInput, Unreachable
from fabricmgr.client.events import Events
from fabricmgr.client.evidence import Evidence
from fabricmgr.client.fleet import Fleet
from fabricmgr.client.health import Health
from fabricmgr.client.maintenance import Upkeep
from fabricmgr.client.onboarding import Onboarding
from fabricmgr.client.recovery import Recovery
from fabricmgr.client.reservations import Reservations
from fabricmgr.client.site import Sites
from fabricmgr.client.tenants import Tenants
from fabricmgr.client.tokens import Tokens
from fabricmgr.client.topology import Topology
from fabricmgr.client.windows import Windows

__all__ = ["ApiError", "Client", "ClientError", "InvalidInput", "Unreachable"]


class Client(
    Onboarding,
    Upkeep,
    Windows,
    Evidence,
    Health,
    Recovery,
    Reservations,
    Topology,
    Declarations,
    Tenants,
    Sites,
    Fleet,
    Events,
    Tokens,
):
    """`Client()` finds the server as the CLI does; `Client(url, token)` is told. Threads may share one."""
