"""Finds where in the user's source a call and each of its arguments were written."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import sys
from dataclasses import dataclass
from types import CodeType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    #: The column in characters, counted from 0.
    column: int
    width: int

    @staticmethod
    def of_line(file: str, line: int) -> Place:
        text = linecache.getline(file, line).rstrip()
        code = text.lstrip()
        return Place(file, line, len(text) - len(code), len(code))

    @staticmethod
    def of_node(file: str, node: ast.expr | ast.stmt | ast.keyword) -> Place:
        """The part of `node` that is on its first line."""
        # The syntax tree counts columns in bytes.
        text = linecache.getline(file, node.lineno).rstrip().encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        before = text[: node.col_offset].decode(errors="replace")
        within = text[node.col_offset : end].decode(errors="replace")
        return Place(file, node.lineno, len(before), len(within))


@dataclass(frozen=True)
class Written:
    """Where a value was written, with its expression if that is known."""

    place: Place
    expression: ast.expr | None = None

    def item(self, index: int, length: int) -> Written:
        """Where an item of this list was written."""
        literal = self.expression
        if isinstance(literal, (ast.List, ast.Tuple)) and len(literal.elts) == length:
            return self._at(literal.elts[index])
        return Written(self.place)

    def entry(self, key: str) -> tuple[Place, Written]:
        """Where a key of this dict, or a keyword of this call, and its value were written."""
        if isinstance(self.expression, ast.Dict):
            for name, value in zip(self.expression.keys, self.expression.values, strict=True):
                if isinstance(name, ast.Constant) and name.value == key:
                    return self._at(name).place, self._at(value)
        if isinstance(self.expression, ast.Call):
            for keyword in self.expression.keywords:
                if keyword.arg == key:
                    return Place.of_node(self.place.file, keyword), self._at(keyword.value)
        return self.place, Written(self.place)

    def argument(self, index: int) -> Written:
        """Where a positional argument of this call was written."""
        if isinstance(self.expression, ast.Call) and index < len(self.expression.args):
            return self._at(self.expression.args[index])
        return Written(self.place)

    def _at(self, expression: ast.expr) -> Written:
        return Written(Place.of_node(self.place.file, expression), expression)


@dataclass(frozen=True)
class Call:
    """A call from the user's code into this package. No source is read until it is located."""

    code: CodeType
    line: int
    #: The offset of the call's instruction in `code`.
    offset: int

    @staticmethod
    def current() -> Call:
        frame = sys._getframe()
        while frame.f_back is not None and is_in_package(frame.f_code.co_filename):
            frame = frame.f_back
        return Call(frame.f_code, frame.f_lineno, frame.f_lasti)

    def locate(self) -> Written:
        file = self.code.co_filename
        call = _calls_by_end(file).get(self._end())
        if call is None:
            return Written(Place.of_line(file, self.line))
        return Written(Place.of_node(file, call.args[0] if call.args else call), call)

    def _end(self) -> tuple[int | None, int | None]:
        """The line and the column at which the call ends, which Python knows from 3.11 on."""
        if sys.version_info < (3, 11):  # noqa: UP036
            return None, None
        positions = itertools.islice(self.code.co_positions(), self.offset // 2, None)
        _, line, _, column = next(positions)
        return line, column


def is_in_package(file: str) -> bool:
    return file.startswith(_PACKAGE)


@functools.lru_cache(maxsize=64)
def _calls_by_end(file: str) -> dict[tuple[int | None, int | None], ast.Call]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return {}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return {(call.end_lineno, call.end_col_offset): call for call in calls}
