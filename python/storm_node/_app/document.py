"""Turns an `App` into the tree of a topology file, in which each value has its place."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from .._bolt import Bolt
from .._spout import Spout
from .declare import App, Component, Stream
from .places import Place, Written

#: The keywords whose key in a topology file is spelt otherwise.
_KEYS = {"tasks": "numTasks"}


class Mistake(Exception):
    """What is wrong with an app, where, and what to try."""

    def __init__(self, place: Place, cause: str, suggestion: str) -> None:
        super().__init__(f"{place.file}:{place.line}: {cause}: {suggestion}")
        self.place = place
        self.cause = cause
        self.suggestion = suggestion


@dataclass(frozen=True)
class Node:
    place: Place
    #: A scalar, a list of nodes, or a dict from each key to its place and its node.
    content: str | float | None | list[Node] | dict[str, tuple[Place, Node]]

    def plain(self) -> object:
        """The tree without its places."""
        if isinstance(self.content, list):
            return [item.plain() for item in self.content]
        if isinstance(self.content, dict):
            return {key: value.plain() for key, (_, value) in self.content.items()}
        return self.content


def document(app: App) -> Node:
    written = app._call.locate()
    entries = _entries(app._settings, written)
    if "name" in entries and written.argument(0).expression is not None:
        entries["name"] = written.place, _node(app.name, written.argument(0))
    lists: dict[str, list[Node]] = {"spouts": [], "bolts": [], "streams": []}
    for component in app._components:
        node, streams = _component(component)
        lists[f"{component.role}s"].append(node)
        lists["streams"] += streams
    for key, items in lists.items():
        entries[key] = written.place, Node(written.place, items)
    return Node(written.place, entries)


def python_modules(app: App) -> list[str]:
    """The dotted names from which the app's Python components are imported."""
    names = [
        component.kind.__module__
        if isinstance(component.kind, type)
        else str(component.options.get("class_", component.options.get("class", "")))
        for component in app._components
    ]
    return [name for name in names if name]


def _component(component: Component) -> tuple[Node, list[Node]]:
    """A component's entry, and those that it adds to `streams`."""
    written = component.call.locate()
    place = written.place
    kind_at = written.argument(1)
    # A trailing underscore lets an option be a word of Python, as `class_` is.
    options = {
        name.removesuffix("_"): entry
        for name, entry in _entries(component.options, written).items()
    }
    if isinstance(component.kind, type):
        kind = "python"
        name = _class_name(component, component.kind, kind_at.place)
        options["class"] = kind_at.place, _node(name, kind_at)
    else:
        kind = component.kind
    entries = {
        _KEYS.get(name, name): entry
        for name, entry in _entries(component.settings, written).items()
    }
    entries["id"] = place, _node(component.id, written.argument(0))
    entries["kind"] = kind_at.place, _node(kind, kind_at)
    if options:
        entries["with"] = kind_at.place, Node(kind_at.place, options)

    _, inputs_at = written.entry("input")
    inputs, streams = [], []
    for index, stream in enumerate(component.inputs):
        at = Written(inputs_at.item(index, len(component.inputs)).place)
        if stream.grouping is None:
            inputs.append(_node({"from": stream.component, "streamId": stream.name}, at))
        else:
            streams.append(_node(_stream(stream, component.id), at))
    if inputs:
        entries["input"] = inputs_at.place, Node(inputs_at.place, inputs)
    return Node(place, entries), streams


def _stream(stream: Stream, to: str) -> dict[str, object]:
    grouping = {"type": stream.grouping, "args": list(stream.fields), "streamId": stream.name}
    return {"from": stream.component, "to": to, "grouping": grouping}


def _class_name(component: Component, cls: type, place: Place) -> str:
    """The name by which a child imports `cls`."""
    base = Spout if component.role == "spout" else Bolt
    if not issubclass(cls, base):
        cause = f"{component.role} `{component.id}` has the class `{cls.__name__}`"
        advice = f"derive it from `storm_node.{base.__name__}`"
        raise Mistake(place, f"{cause}, which is no {base.__name__}", advice)
    found = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None)
    if found is not cls or cls.__module__ == "__main__":
        raise Mistake(
            place,
            f"a worker cannot import `{cls.__qualname__}` from `{cls.__module__}`",
            "define it at the top level of a module, under a name that nothing else takes",
        )
    return f"{cls.__module__}.{cls.__qualname__}"


def _entries(values: dict[str, object], written: Written) -> dict[str, tuple[Place, Node]]:
    entries = {}
    for key, value in values.items():
        key_place, value_at = written.entry(key)
        entries[key] = key_place, _node(value, value_at)
    return entries


def _node(value: object, written: Written) -> Node:
    if isinstance(value, list):
        items = [_node(item, written.item(at, len(value))) for at, item in enumerate(value)]
        return Node(written.place, items)
    if isinstance(value, dict):
        return Node(written.place, _entries(value, written))
    assert value is None or isinstance(value, (str, int, float))
    return Node(written.place, value)
