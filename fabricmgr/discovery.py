"""Routes, pages and commands are found by where they are, so adding one edits no list."""

import pkgutil
from importlib import import_module
from types import ModuleType


def import_all(package: ModuleType) -> list[ModuleType]:
    return [import_module(each.name) for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
