"""`App` and `Stream`, with which a Python file declares what a topology file would.

Nothing here knows a built-in or an option. A call is kept as it was made, and the engine checks it
with the code that checks YAML.
"""

from __future__ import annotations

import dataclasses
import enum
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, Literal

from .places import Call

Guarantee = Literal["at-most-once", "at-least-once", "exactly-once"]
Grouping = Literal[
    "shuffle", "local_or_shuffle", "fields", "partial_key", "global", "all", "none", "direct"
]
Outputs = Sequence[str] | Mapping[str, Sequence[str]]

#: How deep lists and dicts may nest in an option, which keeps a topology within the depth of YAML.
MAX_DEPTH = 24


def secret(name: str) -> str:
    """The placeholder of a secret, which each worker fills in, in an option or in the config."""
    return f"${{secret:{name}}}"


def env(name: str) -> str:
    """The placeholder of an environment variable of the command that runs or submits the app."""
    return f"${{ENV-{name}}}"


@dataclass(frozen=True)
class Stream:
    """What a component emits on one stream, and how a bolt that reads it shares it among tasks."""

    app: App = dataclasses.field(repr=False)
    #: The id of the component, or `*` for all.
    component: str
    name: str = "default"
    #: `None` leaves it to the bolt: by its key if it has one, and otherwise a shuffle.
    grouping: Grouping | None = None
    fields: tuple[str, ...] = ()

    def bolt(self, id: str, kind: str | type, /, **options: Any) -> Stream:
        """Adds a bolt that reads this stream. The arguments are those of `App.bolt`."""
        return self.app.bolt(id, kind, input=self, **options)

    def stream(self, name: str) -> Stream:
        """Another stream of the same component."""
        return Stream(self.app, self.component, name)

    @property
    def errors(self) -> Stream:
        """The records that the component rejects."""
        return self.stream("__errors")

    @property
    def late(self) -> Stream:
        """The tuples that came too late for this window or join."""
        return self.stream("__late")

    def grouped(self, grouping: Grouping, *fields: str) -> Stream:
        """This stream with a grouping of its own, as in `grouped("fields", "card")`."""
        if not all(isinstance(field, str) for field in fields):
            raise TypeError('give each field by itself, as in grouped("fields", "shop", "card")')
        return dataclasses.replace(self, grouping=grouping, fields=fields)


@dataclass(frozen=True)
class Component:
    call: Call
    role: Literal["spout", "bolt"]
    id: str
    kind: str | type
    inputs: tuple[Stream, ...]
    #: The keywords that every component takes, such as `parallelism`.
    settings: dict[str, object]
    #: The options of its kind.
    options: dict[str, object]


class App:
    """A topology. `storm-node run app.py` takes the one that is a global of that file.

    The keywords are the top-level keys of a topology file.
    """

    def __init__(
        self,
        name: str,
        *,
        guarantee: Guarantee | None = None,
        config: Mapping[str, object] | None = None,
        setup: str | Sequence[str] | None = None,
    ) -> None:
        self.name = name
        self._call = Call.current()
        self._components: list[Component] = []
        self._settings = _plain_keywords(
            dict(name=name, guarantee=guarantee, config=config, setup=setup)
        )

    @property
    def errors(self) -> Stream:
        """The records that any component rejects."""
        return Stream(self, "*", "__errors")

    @property
    def late(self) -> Stream:
        """The tuples that came too late for any window or join."""
        return Stream(self, "*", "__late")

    def spout(
        self,
        id: str,
        kind: str | type,
        /,
        *,
        outputs: Outputs | None = None,
        parallelism: int | str | None = None,
        tasks: int | str | None = None,
        event_time: str | Mapping[str, object] | None = None,
        config: Mapping[str, object] | None = None,
        placement: Mapping[str, str] | None = None,
        **options: object,
    ) -> Stream:
        """Adds a spout, and gives its default stream.

        `kind` is the name of a built-in or a subclass of `Spout`. The keywords that are not listed
        here are the options of that kind, which YAML has under `with`.
        """
        settings = dict(
            outputs=outputs,
            parallelism=parallelism,
            tasks=tasks,
            event_time=event_time,
            config=config,
            placement=placement,
        )
        return self._add("spout", id, kind, [], settings, options)

    def bolt(
        self,
        id: str,
        kind: str | type,
        /,
        *,
        input: Stream | str | Sequence[Stream | str] = (),
        outputs: Outputs | None = None,
        parallelism: int | str | None = None,
        tasks: int | str | None = None,
        event_time: str | Mapping[str, object] | None = None,
        config: Mapping[str, object] | None = None,
        placement: Mapping[str, str] | None = None,
        **options: object,
    ) -> Stream:
        """Adds a bolt, and gives its default stream.

        `kind` is the name of a built-in or a subclass of `Bolt`. An `input` is a stream, or the id
        of a component, which may be added later. Other keywords are as for `spout`.
        """
        settings = dict(
            outputs=outputs,
            parallelism=parallelism,
            tasks=tasks,
            event_time=event_time,
            config=config,
            placement=placement,
        )
        inputs = input if isinstance(input, (list, tuple)) else [input]
        return self._add("bolt", id, kind, list(map(self._stream, inputs)), settings, options)

    def stream(self, component: str, name: str = "default") -> Stream:
        """A stream by its names. The component may be added later, as in a cycle."""
        return Stream(self, component, name)

    def _stream(self, source: object) -> Stream:
        if source in ("__errors", "__late"):
            return Stream(self, "*", str(source))
        if isinstance(source, str):
            return Stream(self, source)
        if not isinstance(source, Stream):
            raise TypeError(f"an input is a stream or an id, and not {type(source).__name__}")
        if source.app is not self:
            raise ValueError(f"the input `{source.component}` belongs to another App")
        return source

    def _add(
        self,
        role: Literal["spout", "bolt"],
        id: str,
        kind: str | type,
        inputs: list[Stream],
        settings: Mapping[str, object],
        options: Mapping[str, object],
    ) -> Stream:
        if not isinstance(id, str):
            raise TypeError(f'the first argument is the id, as in {role}("name", kind)')
        if not isinstance(kind, (str, type)):
            raise TypeError(
                f"the kind of `{id}` is the name of a built-in or a class, and not an instance of "
                f"{type(kind).__name__}: each task makes its own"
            )
        component = Component(
            Call.current(),
            role,
            id,
            kind,
            tuple(inputs),
            _plain_keywords(settings),
            _plain_keywords(options),
        )
        self._components.append(component)
        return Stream(self, id)


def _plain_keywords(keywords: Mapping[str, object]) -> dict[str, object]:
    return {name: _plain(value, name, 0) for name, value in keywords.items() if value is not None}


def _plain(value: object, keyword: str, depth: int) -> object:
    """A copy of an option's value that has only the types of JSON."""
    if depth > MAX_DEPTH:
        raise ValueError(f"`{keyword}` nests deeper than the limit of {MAX_DEPTH}")
    if keyword == "args" and isinstance(value, (enum.Enum, timedelta, date, Decimal)):
        raise TypeError(
            f"`args` holds a {type(value).__name__}, and only the types of JSON reach a class: "
            "give text or a number, and convert it in `__init__`"
        )
    match value:
        case enum.Enum():
            return _plain(value.value, keyword, depth)
        case str() if "\b" in value:
            raise ValueError(f'`{keyword}` holds a backspace: write r"\\b" for a word\'s boundary')
        case int() if not -(2**63) <= value < 2**64:
            raise ValueError(f"`{keyword}` holds an integer of more than 64 bits")
        case float() if not math.isfinite(value):
            raise ValueError(f"`{keyword}` holds {value}, which no option can take")
        case None | str() | int() | float():
            return value
        case Stream():
            return value.component
        case timedelta():
            return f"{value // timedelta(microseconds=1)}us"
        case date():
            return value.isoformat()
        case Decimal():
            return str(value)
        case os.PathLike():
            return os.fsdecode(value)
        case list() | tuple():
            return [_plain(item, keyword, depth + 1) for item in value]
        case Mapping() if all(isinstance(key, str) for key in value):
            return {key: _plain(item, keyword, depth + 1) for key, item in value.items()}
        case Mapping():
            raise TypeError(f"`{keyword}` holds a dict with a key that is not text")
        case set() | frozenset():
            raise TypeError(f"`{keyword}` holds a set, which has no order: give a list")
        case _ if callable(value):
            raise TypeError(
                f"`{keyword}` holds a function or a class, and built-ins run no Python: write an "
                'expression, such as "status >= 500", or a subclass of Bolt'
            )
        case _:
            raise TypeError(f"`{keyword}` holds a {type(value).__name__}, which no option can take")
