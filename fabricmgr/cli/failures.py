"""How a command that failed ends."""

from cyclopts import CycloptsError

from fabricmgr.cli import output
from fabricmgr.cli.app import Failed
from fabricmgr.client import ApiError, ClientError
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import SettingsError
from fabricmgr.store.programs import ClusterError


def report(error: Exception, *, as_json: bool) -> int:
    """Print an error that is meant for the user, and return the exit status. Any other is a bug, and is raised."""
    if isinstance(error, CycloptsError):
        output.error(f"{error} See --help.")
        return 2
    if not isinstance(error, ClientError | ClusterError | Failed | Rejected | SettingsError):
        raise error
    if as_json and isinstance(error, ApiError):
        output.print_json(error.problem)
    output.error(str(error))
    return 1
