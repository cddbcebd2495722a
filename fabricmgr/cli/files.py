"""Files named on the command line."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from fabricmgr.cli.app import Failed
from fabricmgr.domain.errors import Rejected
from fabricmgr.models import sitefile
from fabricmgr.models.site import MAX_DOCUMENT_BYTES, Site

File = Annotated[Path, Parameter(allow_leading_hyphen=True)]


def read(path: Path) -> bytes:
    """A file's bytes, or those of standard input for `-`."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            content = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise Failed(f"{path} cannot be read: {error.strerror}.") from None
    if len(content) > MAX_DOCUMENT_BYTES:
        raise Failed(f"{path} is over the limit of 64 MiB.")
    return content


def read_site(path: Path) -> Site:
    try:
        return sitefile.load(read(path))
    except Rejected as error:
        raise Failed(f"{path}: {error}") from None
