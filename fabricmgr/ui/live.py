"""Keep a page current by sending only what changed.

A template marks its regions with `{% call live("id") %}`, and each carries a digest of its HTML. When the event stream
stirs, the browser asks for the same page again, naming the digests that it holds, and gets the regions that differ.
Any replica can answer, and no page needs to know which events concern it.
"""

import hashlib
from base64 import urlsafe_b64encode
from collections.abc import Callable

from markupsafe import Markup

HELD = "x-regions"


class Regions:
    def __init__(self) -> None:
        self._found: dict[str, tuple[str, Markup]] = {}

    def __call__(self, name: str, caller: Callable[[], Markup]) -> Markup:
        content = caller()
        self._found[name] = digest = _digest(name + content), content
        return Markup('<div id="{}" data-digest="{}">{}</div>').format(name, *digest)

    def __bool__(self) -> bool:
        return bool(self._found)

    @property
    def layout(self) -> str:
        """A digest of which regions a page has. When it differs, the browser takes a whole new page."""
        return _digest(" ".join(self._found))

    def changes(self, held: set[str]) -> str:
        swap = Markup('<div id="{}" data-digest="{}" hx-swap-oob="true">{}</div>')
        return "".join(swap.format(name, *found) for name, found in self._found.items() if found[0] not in held)


def _digest(text: str) -> str:
    return urlsafe_b64encode(hashlib.blake2b(text.encode(), digest_size=6).digest()).decode()
