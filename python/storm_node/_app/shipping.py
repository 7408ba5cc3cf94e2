"""Chooses the files that ship with an app: the modules that its components import, and no others.

Imports are read from the source, so one inside a function counts though it has not run.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from .document import Mistake
from .places import Place

_ENDINGS = ["/__init__.py", *EXTENSION_SUFFIXES, ".py"]
#: The conditions under which no worker runs a block.
_NEVER_TRUE = {"__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING"}


@dataclass(frozen=True)
class Module:
    name: str
    #: The folder on `sys.path` in which it was found.
    root: Path
    #: Its path from `root`.
    path: str

    @property
    def file(self) -> Path:
        return self.root / self.path


class LocalModules:
    """The user's own modules, which are those in some folders of `sys.path`."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._trees: dict[Module, list[ast.AST]] = {}

    def find(self, name: str) -> Module | None:
        if name.partition(".")[0] in ("storm_node", *sys.builtin_module_names):
            return None
        paths = [name.replace(".", "/") + ending for ending in _ENDINGS]
        candidates = (Module(name, root, path) for root in self._roots for path in paths)
        return next((module for module in candidates if module.file.is_file()), None)

    def reached_from(self, names: Iterable[str]) -> set[Module]:
        """These modules, their packages, and all that they import in turn."""
        reached = set()
        seen = set()
        waiting = list(names)
        while waiting:
            name = waiting.pop()
            if not name or name in seen:
                continue
            seen.add(name)
            waiting.append(name.rpartition(".")[0])
            if module := self.find(name):
                reached.add(module)
                waiting += (imported for imported, _ in self._imports(module))
        return reached

    def foreign_imports(self, module: Module) -> Iterator[tuple[str, Place]]:
        """The packages that `module` imports, other than the user's own and Python's."""
        for name, node in self._imports(module):
            top = name.partition(".")[0]
            is_own = self.find(top) or any((root / top).is_dir() for root in self._roots)
            if not is_own and top not in sys.stdlib_module_names and top != "storm_node":
                yield top, Place.of_node(str(module.file), node)

    def possible_paths(self, module: Module) -> Iterator[tuple[str, Place]]:
        """The texts that `module` passes to a call or joins to a path, which may name files."""
        for node in self._nodes(module):
            operands = node.args if isinstance(node, ast.Call) else []
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
                operands = [node.right]
            for operand in operands:
                if isinstance(operand, ast.Constant) and isinstance(operand.value, str):
                    yield operand.value, Place.of_node(str(module.file), operand)

    def _imports(self, module: Module) -> Iterator[tuple[str, ast.stmt | ast.expr]]:
        """Each name that `module` imports. Some are not modules, but things inside one."""
        for node in self._nodes(module):
            match node:
                case ast.Import():
                    yield from ((alias.name, node) for alias in node.names)
                case ast.ImportFrom():
                    package = module.path.split("/")[: -node.level] if node.level else []
                    source = [*package, *filter(None, [node.module])]
                    for alias in node.names:
                        yield ".".join([*source, alias.name]), node
                case ast.Call(
                    func=ast.Name(id="import_module" | "__import__")
                    | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name)), *_],
                ) if not name.startswith("."):
                    yield name, node

    def _nodes(self, module: Module) -> list[ast.AST]:
        if module not in self._trees:
            self._trees[module] = list(_reachable(_parse(module.file)))
        return self._trees[module]


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes() if file.suffix == ".py" else b"", str(file))
    except SyntaxError as error:
        place = Place.of_line(str(file), error.lineno or 1)
        raise Mistake(place, f"SyntaxError: {error.msg}", "correct the line") from error


def _reachable(tree: ast.Module) -> Iterator[ast.AST]:
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
            waiting += node.orelse
        else:
            waiting += ast.iter_child_nodes(node)
