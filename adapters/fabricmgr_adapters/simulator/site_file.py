"""The files that tell others where the simulator is."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def write_site(path: Path, site: dict[str, Any]) -> None:
    write_whole(path, json.dumps(site) if path.suffix.lower() == ".json" else "\n".join(_yaml(site)), mode=0o644)


def write_whole(path: Path, text: str, mode: int) -> None:
    """Write a file atomically, so that no reader sees a part of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(text + "\n")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def _yaml(mapping: dict[str, Any]) -> Iterator[str]:
    # JSON values are YAML and keep the GUIDs quoted. A YAML library needs many seconds for 100,000 of them.
    for key, value in mapping.items():
        if value and isinstance(value, list) and isinstance(value[0], dict):
            yield f"{key}:"
            for item in value:
                yield from (("    " if number else "  - ") + line for number, line in enumerate(_yaml(item)))
        else:
            yield f"{key}: {json.dumps(value)}"
