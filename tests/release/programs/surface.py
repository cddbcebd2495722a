"""Print what a version offers to programs: each public name with its parameters, and each command with its flags.

Given another version's list as a file, it looks up those names instead, wherever they are defined now.
"""

import ast
import inspect
import json
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

from fabricmgr.cli import commands
from fabricmgr.cli.app import app
from fabricmgr.discovery import import_all

PACKAGES = ["fabricmgr.client", "fabricmgr.models"]
MODULES = ["fabricmgr.settings", "fabricmgr.domain.devices", "fabricmgr.store.cluster", "fabricmgr_adapters.simulator"]


def public_names():
    modules = [*map(import_module, PACKAGES + MODULES), *(m for p in PACKAGES for m in import_all(import_module(p)))]
    for module in modules:
        defined = set(getattr(module, "__all__", ()))
        for node in ast.parse(inspect.getsource(module)).body:
            targets = getattr(node, "targets", [getattr(node, "target", node)])
            defined |= {getattr(each, "id", None) or getattr(each, "name", "_") for each in targets}
        # A single letter is a type variable.
        yield from (f"{module.__name__}:{name}" for name in defined if name[0] != "_" and len(name) > 1)


def parameters(thing):
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    return [[each.name, each.kind.name, each.default is each.empty and "VAR" not in each.kind.name] for each in found]


def describe(name):
    try:
        thing = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return
    yield name, parameters(thing)
    if isinstance(thing, type):
        for base in (each for each in thing.__mro__ if each.__module__.startswith("fabricmgr")):
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if not member.startswith(("_", "model_")):
                    yield f"{name}.{member}", parameters(getattr(thing, member, None))


def flags(command, words):
    if command.default_command:
        arguments = command.assemble_argument_collection()
        yield from ((f"{words} {name}", []) for each in arguments for name in each.names if name.startswith("-"))
    yield words, []
    for name in command:
        if not name.startswith("-"):
            yield from flags(command[name], f"{words} {name}")


import_all(commands)
names = [name for name in json.loads(Path(sys.argv[1]).read_text()) if ":" in name] if sys.argv[1:] else public_names()
top = {name for name in names if "." not in name.partition(":")[2]}
print(json.dumps(dict([*(entry for name in top for entry in describe(name)), *flags(app, "fabricmgr")])))
