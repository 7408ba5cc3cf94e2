"""Python's objects as the engine's values.

Those are None, bool, int, float, str, bytes, Decimal, datetime, lists, and dicts with text keys.
`plain` makes one to be emitted. `freeze` makes one to be stored, from which `thaw` makes an equal
object of the same types: any other type is a map with a tag, such as `{"$set": [1, 2]}`.
Both copy all that is mutable, so a later change to the object does not reach the value.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any

from ._time import span_micros, to_micros

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
"""The types whose objects are values as they are."""

# The engine lets lists and maps nest 64 deep, and a tagged dict takes three levels.
_MAX_DEPTH = 64
_MAX_STORED_DEPTH = 20

_ORDER = "$order"

_SEQUENCES: dict[type, str] = {
    list: "$list",
    tuple: "$tuple",
    set: "$set",
    frozenset: "$frozenset",
}
_MAPPINGS: dict[type, str] = {dict: "$dict", OrderedDict: "$ordered", Counter: "$counter"}
_FACTORIES: dict[str, Callable[[], Any]] = {
    it.__name__: it for it in (int, float, str, list, set, dict, deque, Decimal, Counter)
}
# The classes that have been stored, which finds those that are no attribute of a module.
_classes: dict[str, type] = {}


class Unfit(TypeError):
    """An object has no form as a value."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.path = ""
        """Where the object is inside the outermost one, such as `[0].name`."""

    def told_of(self, subject: str, action: str) -> TypeError:
        return TypeError(f"cannot {action} {subject}{self.path}: {self}")


def plain(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """Makes a value to emit. A tuple becomes a list, and a dataclass a map."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, list | tuple | deque):
        return _items(value, plain, depth)
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise Unfit(f"it has the key {key!r}, and the keys of a map must be text")
        return {plain(key): item for key, item in _entries(value, plain, depth).items()}
    if isinstance(value, Enum):
        return plain(value.value, depth)
    if hasattr(type(value), "__dataclass_fields__"):
        return _entries(_fields(value), plain, depth, ".{}")
    if hasattr(type(value), "tolist"):
        return plain(value.tolist(), depth)
    return _leaf(value)


def _leaf(value: Any) -> Any:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise Unfit(f"it is the decimal {value}, which is no number")
        return Decimal(value)
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise Unfit("it is a datetime with no zone: give it one, such as `timezone.utc`")
        if type(value) is datetime:
            return value.astimezone(timezone.utc)
        return datetime.fromtimestamp(0, timezone.utc) + timedelta(microseconds=to_micros(value))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    for number in (int, float):
        if isinstance(value, number):
            return number(value)
    raise Unfit(
        f"it is of type `{type(value).__qualname__}`. Use None, bool, int, float, str, bytes, "
        "Decimal, datetime, or lists, dicts and dataclasses of those"
    )


def _items(values: Iterable[Any], convert: Callable[[Any, int], Any], depth: int) -> list[Any]:
    items = list(values)
    if depth <= 0:
        raise Unfit("it nests too deep, or holds itself")
    if SCALARS.issuperset(map(type, items)):
        return items
    for index, item in enumerate(items):
        try:
            items[index] = convert(item, depth - 1)
        except Unfit as unfit:
            unfit.path = f"[{index}]{unfit.path}"
            raise
    return items


def _entries(
    values: dict[Any, Any], convert: Callable[[Any, int], Any], depth: int, step: str = "[{!r}]"
) -> dict[Any, Any]:
    entries = dict(values)
    if depth <= 0:
        raise Unfit("it nests too deep, or holds itself")
    if SCALARS.issuperset(map(type, entries.values())):
        return entries
    for key, item in values.items():
        try:
            entries[key] = convert(item, depth - 1)
        except Unfit as unfit:
            unfit.path = step.format(key) + unfit.path
            raise
    return entries


def _fields(instance: Any) -> dict[str, Any]:
    import dataclasses

    fields = {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    cls = type(instance)
    for name in getattr(instance, "__dict__", {}).keys() - fields.keys():
        # A cached property is an attribute of the class too, and is computed again.
        if not hasattr(cls, name) and not name.startswith("__"):
            raise Unfit(f"its attribute `{name}` is no field of the dataclass `{cls.__qualname__}`")
    return fields


def _class_name(cls: type) -> str:
    name = f"{cls.__module__}.{cls.__qualname__}"
    _classes[name] = cls
    return name


def freeze(value: Any, depth: int = _MAX_STORED_DEPTH) -> Any:
    """Makes a value to store."""
    kind = type(value)
    if kind in SCALARS:
        return value
    if kind is list or kind is dict:
        return _contents(value, depth)
    if kind in _SEQUENCES:
        return {_SEQUENCES[kind]: _contents(value, depth)}
    if kind is OrderedDict:
        return {"$ordered": _pairs(value, depth)}
    if kind is Counter:
        return {"$counter": _contents(value, depth)}
    if kind is deque:
        return {"$deque": _contents(value, depth), "maxlen": value.maxlen}
    if kind is defaultdict:
        factory = getattr(value.default_factory, "__name__", "")
        if _FACTORIES.get(factory) is not value.default_factory:
            raise Unfit(f"it is a defaultdict whose factory is none of {', '.join(_FACTORIES)}")
        return {"$defaultdict": _contents(value, depth), "factory": factory}
    if hasattr(kind, "__dataclass_fields__"):
        return {"$class": _class_name(kind), **_contents(value, depth)}
    if isinstance(value, Enum):
        return {"$class": _class_name(kind), "value": freeze(value.value, depth - 1)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        fields = _entries(value._asdict(), freeze, depth, ".{}")
        if hasattr(value, "_source"):
            return {"$row": [kind._source, kind._stream, list(fields), list(fields.values())]}
        return {"$class": _class_name(kind), **fields}
    if kind is timedelta:
        return {"$timedelta": span_micros(value)}
    if kind is date:
        return {"$date": value.isoformat()}
    if kind is bytearray:
        return {"$bytearray": bytes(value)}
    if (kind.__module__, kind.__name__) == ("uuid", "UUID"):
        return {"$uuid": str(value)}
    if kind.__module__ == "numpy" and getattr(value, "shape", None) == ():
        return _leaf(value.item())
    return _leaf(value)


def _contents(value: Any, depth: int) -> Any:
    """Freezes a container or a dataclass, without saying which type it has."""
    if isinstance(value, dict):
        if {str}.issuperset(map(type, value)) and "\0$" not in "\0" + "\0".join(value):
            entries = _entries(value, freeze, depth)
            # The engine sorts a map by its keys.
            if (order := list(entries)) != sorted(order):
                entries[_ORDER] = order
            return entries
        return {"$dict": _pairs(value, depth)}
    if isinstance(value, set | frozenset):
        # Equal sets must give equal values, or reading one would count as a change.
        items = _items(value, freeze, depth)
        kinds = set(map(type, items))
        return sorted(items, key=None if kinds in ({str}, {int}) else repr)
    if isinstance(value, list | tuple | deque):
        return _items(value, freeze, depth)
    return _entries(_fields(value), freeze, depth, ".{}")


def _pairs(mapping: dict[Any, Any], depth: int) -> list[list[Any]]:
    keys = _items(mapping, freeze, depth)
    return list(map(list, zip(keys, _entries(mapping, freeze, depth).values(), strict=True)))


def _is_implied(kind: type) -> bool:
    """Whether a state whose first value has this type stores that type with no tag."""
    is_container = kind in _SEQUENCES or kind in (deque, Counter, defaultdict)
    return (is_container and kind is not list) or hasattr(kind, "__dataclass_fields__")


def freeze_state(value: Any, usual: type) -> Any:
    """Makes a state's value. It has no tag if its type is the `usual` one of that state."""
    kind = type(value)
    if not _is_implied(usual):
        return freeze(value)
    if kind is usual:
        return _contents(value, _MAX_STORED_DEPTH)
    if kind is list:
        return {"$list": freeze(value)}
    return {"$plain": freeze(value)} if kind is dict else freeze(value)


def thaw_state(stored: Any, usual: type, make: Callable[[], Any]) -> Any:
    """Undoes `freeze_state`. `make` gives a value of the usual type."""
    if not _is_implied(usual):
        return thaw(stored)
    if type(stored) is list and usual in _SEQUENCES:
        return usual(thaw(stored))
    if type(stored) is list and usual is deque:
        return deque(thaw(stored), make().maxlen)
    if type(stored) is dict and _tag_of(stored) in (None, "$dict"):
        if usual is Counter:
            return Counter(thaw(stored))
        if usual is defaultdict:
            return defaultdict(make().default_factory, thaw(stored))
        if hasattr(usual, "__dataclass_fields__"):
            return _instance(usual, thaw(stored), make)
    return thaw(stored)


def _tag_of(stored: dict[str, Any]) -> str | None:
    if "$class" in stored:
        return "$class"
    return next((key for key in stored if key in _THAWERS), None) if len(stored) <= 2 else None


def thaw(stored: Any, *, lenient: bool = False) -> Any:
    """Undoes `freeze`. If it is `lenient`, an instance of a class comes as a dict of its fields."""
    if type(stored) is list:
        if SCALARS.issuperset(map(type, stored)):
            return stored.copy()
        return [thaw(item, lenient=lenient) for item in stored]
    if type(stored) is not dict:
        return stored
    tag = _tag_of(stored)
    if SCALARS.issuperset(map(type, stored.values())):
        entries = stored.copy()
    else:
        entries = {key: thaw(item, lenient=lenient) for key, item in stored.items()}
    if tag is None:
        return {key: entries[key] for key in entries[_ORDER]} if _ORDER in entries else entries
    if tag != "$class":
        return _THAWERS[tag](entries.pop(tag), **entries)
    name = entries.pop(tag)
    if lenient:
        return entries
    cls = _find_class(name)
    if hasattr(cls, "__dataclass_fields__"):
        return _instance(cls, entries, None)
    return cls(**entries)


def _find_class(name: str) -> type:
    """Finds a class among the modules that are loaded. Stored text never causes an import."""
    if name in _classes:
        return _classes[name]
    parts = name.split(".")
    for split in range(len(parts) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(parts[:split]))
        for part in parts[split:]:
            found = getattr(found, part, None)
        if isinstance(found, type) and (
            hasattr(found, "__dataclass_fields__") or issubclass(found, Enum | tuple)
        ):
            return _classes.setdefault(name, found)
    raise TypeError(f"the class `{name}` of a stored value is gone: {_MIGRATE}")


_MIGRATE = "raise the state's `version`, and give it a `migrate` function"


def _instance(cls: type, stored: dict[str, Any], make: Callable[[], Any] | None) -> Any:
    """Makes a dataclass without calling its `__init__`, which has run when it was first made."""
    import dataclasses

    instance: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in stored:
            value = stored[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        elif make is not None:
            value = getattr(make(), field.name)
        else:
            name = cls.__qualname__
            raise TypeError(
                f"a stored `{name}` lacks `{field.name}`: give it a default, or {_MIGRATE}"
            )
        object.__setattr__(instance, field.name, value)
    return instance


def _uuid(text: str) -> Any:
    import uuid

    return uuid.UUID(text)


def _row(parts: list[Any]) -> Any:
    from ._row import row_type

    source, stream, fields, values = parts
    name = repr((source, stream, fields))
    if name not in _classes:
        _classes[name] = row_type(source, stream, fields, ())
    return _classes[name](values)


_THAWERS: dict[str, Callable[..., Any]] = {
    **{tag: kind for kind, tag in (_SEQUENCES | _MAPPINGS).items()},
    "$plain": dict,
    "$deque": lambda items, maxlen: deque(items, maxlen),
    "$defaultdict": lambda entries, factory: defaultdict(_FACTORIES[factory], entries),
    "$timedelta": lambda micros: timedelta(microseconds=micros),
    "$date": date.fromisoformat,
    "$bytearray": bytearray,
    "$uuid": _uuid,
    "$row": _row,
    # The engine gives this tag to an integer of more than 64 bits.
    "$int": int,
}
