"""The job `compile`, by which `storm-node` reads a topology from a Python file.

Its arguments are that file, its resources folder, which need not exist, and the file to write the
answer to. The answer is JSON, for `src/cli/python_app.rs`.
"""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from .. import _install
from .._install import REQUIREMENTS
from .declare import App
from .document import Mistake, Node, document, python_modules
from .load import import_roots, load
from .places import Place, is_in_package
from .shipping import LocalModules, Module

#: The engine takes a column or a width of 16 bits.
_MAX_COLUMN = 65_535


@dataclass
class Answer:
    root: Node | None = None
    errors: list[Mistake] = field(default_factory=list)
    warnings: list[Mistake] = field(default_factory=list)
    #: The files that ship beside the resources: each one's folder, and its path from there.
    shipped: list[tuple[Path, str]] = field(default_factory=list)


def main(cache: Path, arguments: Sequence[str]) -> None:
    file, resources, answer_file = (Path(os.path.abspath(name)) for name in arguments)
    started_in = Path.cwd()
    sys.argv = [str(file)]
    sys.dont_write_bytecode = True
    # A module that opens a file as it is imported must find what it will find in a worker.
    os.chdir(resources if resources.is_dir() else file.parent)
    packages = _install.find(cache) if REQUIREMENTS.is_file() else None
    if packages is not None:
        _install.add_to_path(packages)
    answer = Answer()
    try:
        _compile(file, resources, answer)
    except Mistake as mistake:
        answer.errors.append(mistake)
    except (Exception, SystemExit) as error:
        if isinstance(error, ImportError) and packages is None and REQUIREMENTS.is_file():
            _install_and_start_again(cache, started_in)
        answer.errors.append(_as_mistake(error, file))
    answer_file.write_text(json.dumps(_to_json(answer, file, started_in)))
    sys.stdout.flush()
    sys.stderr.flush()
    # The app may have started threads, for which Python would wait.
    os._exit(0)


def _install_and_start_again(cache: Path, started_in: Path) -> NoReturn:
    """A new process has none of the modules that the first try imported in part."""
    try:
        _install.install(cache)
    except _install.InstallError as error:
        sys.exit(str(error))
    os.chdir(started_in)
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _compile(file: Path, resources: Path, answer: Answer) -> None:
    inherited = set(sys.path)
    app = load(file, resources)
    root = document(app)
    if entries := python_modules(app):
        name, roots = import_roots(file)
        added = [Path(os.path.abspath(it)) for it in sys.path if it not in inherited]
        own = [it for it in added if not {"site-packages", "dist-packages"} & set(it.parts)]
        local = LocalModules(list(dict.fromkeys([*own, *roots, resources])))
        needed = local.reached_from(entries)
        # What only the app imports by a computed name may be its credentials, which no node needs.
        if any(map(_computes_imports, needed)):
            needed = local.reached_from([*entries, *_imported_by_computed_name(local, name)])
        needed_in_order = sorted(needed, key=lambda module: module.path)
        answer.shipped = [(it.root, it.path) for it in needed_in_order if not _is_in(resources, it)]
        if not resources.is_dir():
            answer.shipped += [(file.parent, path) for path in _requirements_files()]
        answer.warnings += _left_behind(local, needed_in_order, file.parent, resources)
        answer.warnings += _not_installed(local, needed_in_order, app, file.parent)
    answer.root = root


def _computes_imports(module: Module) -> bool:
    source = module.file.read_bytes() if module.file.is_file() else b""
    return b"import_module" in source or b"__import__" in source


def _imported_by_computed_name(local: LocalModules, app_module: str) -> list[str]:
    """The user's modules that were loaded with the app, though no source names them."""
    named = local.reached_from([app_module])
    return [
        name
        for name, loaded in list(sys.modules.items())
        if (module := local.find(name))
        and module not in named
        and getattr(loaded, "__file__", None) == str(module.file)
    ]


def _requirements_files() -> list[str]:
    """The current folder's requirements, and the lists and wheels inside it that those refer to."""
    named = _install._named_files(REQUIREMENTS, set()) if REQUIREMENTS.is_file() else []
    paths = [os.path.relpath(path) for path in named if path.suffix in (".txt", ".whl")]
    return [path for path in paths if not path.startswith("..")]


def _is_in(resources: Path, module: Module) -> bool:
    """Whether the module ships anyway, as one of the resources."""
    namesake = resources / module.path
    if namesake.exists() and not namesake.samefile(module.file):
        cause = f"`{module.path}` is both here and in the resources folder"
        raise Mistake(Place.of_line(str(module.file), 1), cause, "remove or rename one of them")
    return namesake.exists()


def _left_behind(
    local: LocalModules, modules: list[Module], folder: Path, resources: Path
) -> list[Mistake]:
    """Warnings of the data files that the modules seem to read, and that no node gets."""
    shipped = {module.path for module in modules}
    return [
        Mistake(place, f"`{name}` is beside the code, and is not submitted", _MOVE_IT)
        for module in modules
        for name, place in local.possible_paths(module)
        if name not in shipped
        and not os.path.isabs(name)
        and any(os.path.isfile(beside / name) for beside in (folder, module.file.parent))
        and not os.path.isfile(resources / name)
        and not module.file.is_relative_to(resources)
    ]


_MOVE_IT = "if a component reads it, move it into `resources/` and open it by a relative path"


def _not_installed(
    local: LocalModules, modules: list[Module], app: App, folder: Path
) -> list[Mistake]:
    """Warnings of the packages that the modules import, if nothing installs any on a node."""
    if REQUIREMENTS.is_file() or "setup" in app._settings:
        return []
    advice = f"list it in `resources/{REQUIREMENTS}`, unless the nodes have it"
    if (folder / REQUIREMENTS).is_file():
        advice += f". The `{REQUIREMENTS}` beside the app is not submitted"
    places = {name: place for it in modules for name, place in local.foreign_imports(it)}
    for component in app._components:
        if isinstance(component.kind, type) and not local.find(component.kind.__module__):
            places.setdefault(component.kind.__module__, component.call.locate().place)
    return [Mistake(at, f"nothing installs `{it}` on a node", advice) for it, at in places.items()]


def _as_mistake(error: BaseException, file: Path) -> Mistake:
    """Places an exception at the last line of the user's own that it passed through."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not is_in_package(frame.filename) and "importlib" not in frame.filename
    ]
    libraries = (sys.base_prefix + "/lib", sys.prefix + "/lib", "<")
    own = [
        Place.of_line(frame.filename, frame.lineno or 1)
        for frame in frames
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename
    ]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
        own.append(Place(error.filename, error.lineno or 1, max((error.offset or 1) - 1, 0), 1))
        message = error.msg
    *callers, place = own or [Place.of_line(str(file), 1)]
    if isinstance(error, ModuleNotFoundError):
        suggestion = f"put the module beside the app, or list it in `resources/{REQUIREMENTS}`"
    elif isinstance(error, SystemExit):
        suggestion = (
            'the file is imported: put what a script does under `if __name__ == "__main__"`'
        )
    else:
        suggestion = "it was raised while the app was imported"
        trail = [f"{os.path.basename(it.file)}:{it.line}" for it in callers[-5:]]
        suggestion += f", by way of {', '.join(trail)}" if trail else ""
    return Mistake(place, f"{type(error).__name__}: {message}".removesuffix(": "), suggestion)


def _to_json(answer: Answer, file: Path, started_in: Path) -> object:
    files = {str(file): 0}

    def at(place: Place) -> list[int]:
        index = files.setdefault(place.file, len(files))
        return [index, place.line, min(place.column, _MAX_COLUMN), min(place.width, _MAX_COLUMN)]

    def tree(node: Node) -> object:
        if isinstance(node.content, list):
            return {"at": at(node.place), "list": [tree(item) for item in node.content]}
        if isinstance(node.content, dict):
            entries = [[key, at(place), tree(it)] for key, (place, it) in node.content.items()]
            return {"at": at(node.place), "map": entries}
        return {"at": at(node.place), "scalar": node.content}

    def finding(mistake: Mistake) -> object:
        return {"at": at(mistake.place), "cause": mistake.cause, "suggestion": mistake.suggestion}

    def shown(name: str) -> str:
        return os.path.relpath(name, started_in) if Path(name).is_relative_to(started_in) else name

    topology = {
        "root": answer.root and tree(answer.root),
        "errors": [finding(it) for it in answer.errors],
        "warnings": [finding(it) for it in answer.warnings],
    }
    return {
        "topology": {**topology, "files": [shown(name) for name in files]},
        "shipped": [{"root": str(root), "path": path} for root, path in answer.shipped],
    }
