"""One structured log on standard error: JSON lines for a collector, plain ones for a terminal."""

import logging
import os
import sys
from typing import Protocol

import structlog
from structlog.typing import Processor


class LogSettings(Protocol):
    @property
    def log_format(self) -> str: ...

    @property
    def log_level(self) -> str: ...


def configure(settings: LogSettings) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # its own lines are neither structured nor of use
    console = settings.log_format == "console" or (settings.log_format == "auto" and sys.stderr.isatty())
    context: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
    ]
    # Plain tracebacks: the richer kinds print local variables, and those hold secrets.
    rendering: list[Processor] = [
        structlog.processors.format_exc_info,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if console
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=[*context, *rendering],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler(sys.stderr)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=context,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *rendering],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
