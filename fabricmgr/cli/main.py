"""The `fabricmgr` program."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from fabricmgr.cli import commands, output
from fabricmgr.cli.app import Failed, app
from fabricmgr.client import ApiError, ClientError
from fabricmgr.discovery import import_all
from fabricmgr.domain.errors import Rejected
from fabricmgr.settings import SettingsError
from fabricmgr.store.programs import ClusterError


def main(arguments: Sequence[str] | None = None) -> int:
    import_all(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a change must not look failed because its report cannot be encoded
    as_json = False
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        as_json = bound.arguments.get("json", False) or getattr(bound.arguments.get("how"), "json", False)
        status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except CycloptsError as error:
        output.error(f"{error} See --help.")
        return 2
    except (ClientError, ClusterError, Failed, Rejected, SettingsError) as error:
        if as_json and isinstance(error, ApiError):
            output.print_json(error.problem)
        output.error(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return int(status or 0)
