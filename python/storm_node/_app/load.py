"""Imports a Python file as a worker will, and finds the `App` in it."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from .declare import App
from .document import Mistake
from .places import Place


def import_roots(file: Path) -> tuple[str, list[Path]]:
    """The name of the module in `file`, and the folders from which it and its neighbours come."""
    parts = [] if file.stem == "__init__" else [file.stem]
    root = file.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts.insert(0, root.name)
        root = root.parent
    return ".".join(parts), list(dict.fromkeys([root, file.parent]))


def load(file: Path, resources: Path) -> App:
    """Both paths are absolute. `sys.path` keeps the folders that the file imports from."""
    name, roots = import_roots(file)
    start = Place(str(file), 1, 0, 1)
    if "." in file.stem:
        cause = f"Python cannot import `{file.name}`, since its name holds a dot"
        raise Mistake(start, cause, "rename the file")
    if name.partition(".")[0] in ("storm_node", *sys.stdlib_module_names):
        cause = f"`{name}` would hide the module of that name which comes with Python"
        raise Mistake(start, cause, "rename the file")
    sys.path[:0] = [str(folder) for folder in [*roots, resources]]
    module = importlib.import_module(name)
    if Path(module.__file__ or "") != file:
        raise Mistake(start, f"`import {name}` gives {module.__file__}", "rename one of the two")

    named = {key: value for key, value in vars(module).items() if isinstance(value, App)}
    apps = list(dict.fromkeys(named.values()))
    if "app" in named:
        return named["app"]
    if len(apps) == 1:
        return apps[0]
    if not apps:
        advice = 'write `app = sn.App("name")` outside any function, and not under `__main__`'
        raise Mistake(start, f"`{file.name}` has no App among its globals", advice)
    cause = f"`{file.name}` has several Apps: {', '.join(named)}"
    raise Mistake(apps[1]._call.locate().place, cause, "name the one to run `app`")
