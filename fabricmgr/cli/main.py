"""The `fabricmgr` program. Imports are most of a command's time, so it makes none before it needs them."""

import gc
import io
import os
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is not None:
        return _run(arguments)
    # The process is ours. What imports create lives until exit, so the collector need not keep looking through it.
    gc.set_threshold(200_000)
    # httpx imports a command line of its own, with click and pygments, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    status = _run(sys.argv[1:])
    gc.freeze()
    return status


def _run(arguments: Sequence[str]) -> int:
    from fabricmgr.cli import commands
    from fabricmgr.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a change must not look failed because its report cannot be encoded
    as_json = False
    try:
        commands.load(arguments[0] if arguments else "")
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        as_json = bound.arguments.get("json", False) or getattr(bound.arguments.get("how"), "json", False)
        status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python flushes once more on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        from fabricmgr.cli import failures

        return failures.report(error, as_json=as_json)
    return int(status or 0)
