"""The M_Keys that let the agent read a protected fabric. A key that reads can also write, so none is ever shown."""

import re
from pathlib import Path

import msgspec

_HEX = r"0x[0-9a-fA-F]{1,16}"
_KEY_LINE = re.compile(rf"({_HEX})\s+({_HEX})")
_NEIGHBOUR_LINE = re.compile(rf"({_HEX}):([0-9]+)\s+({_HEX}):[0-9]+")


class Keys(msgspec.Struct):
    single: int | None = 0
    by_guid: dict[str, int] = {}
    neighbours: dict[str, str] = {}  # The GUID at the far end of each `GUID:PORT`.

    def __repr__(self) -> str:
        return "Keys(…)"

    def of(self, guid: str) -> int | None:
        """A port's key, or None if it must not be asked: a wrong key raises a trap and can end its protection."""
        return self.by_guid.get(guid, self.single)

    def behind(self, guid: str, port: int) -> int | None:
        """The key of whatever is cabled to a port, which must be known before it can be asked who it is."""
        return self.of(self.neighbours.get(f"{guid}:{port}", ""))


class KeySource:
    """One key for every port, or the subnet manager's `guid2mkey` with the `neighbors` file beside it, or both."""

    def __init__(self, single: int | None = None, guid2mkey: Path | None = None) -> None:
        self._single = single if guid2mkey else single or 0
        self._files = (guid2mkey, guid2mkey.with_name("neighbors")) if guid2mkey else ()

    def stamp(self) -> list[int]:
        """Changes when the subnet manager saves the files. Raises `OSError`."""
        return [file.stat().st_mtime_ns for file in self._files]

    def read(self) -> Keys:
        """Raises `OSError`, or a `ValueError` that quotes nothing from the files."""
        if not self._files:
            return Keys(self._single)
        keys, cables = _lines(self._files[0], _KEY_LINE), _lines(self._files[1], _NEIGHBOUR_LINE)
        by_guid = {_guid(guid): int(key, 16) for guid, key in keys}
        return Keys(self._single, by_guid, {f"{_guid(near)}:{int(port)}": _guid(far) for near, port, far in cables})


def _lines(file: Path, form: re.Pattern[str]) -> list[tuple[str, ...]]:
    rows = []
    for number, line in enumerate(file.read_text("utf-8-sig", "replace").splitlines(), 1):
        if match := form.fullmatch(line.strip()):
            rows.append(match.groups())
        elif line.strip():
            raise ValueError(f"line {number} of {file} is not as a subnet manager writes it")
    return rows


def _guid(text: str) -> str:
    return f"0x{int(text, 16):016x}"
