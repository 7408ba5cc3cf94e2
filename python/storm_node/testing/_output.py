"""What a component under test has emitted and rejected."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._app.declare import Outputs
from .._context import Context
from .._row import Row, row_type
from .._scope import Effect
from .._values import Unfit, plain


class Rejected(NamedTuple):
    """A record that would go to `__errors`, or become a dead letter."""

    record: Any
    cause: str


def names(fields: str | Sequence[str]) -> tuple[str, ...]:
    return (fields,) if isinstance(fields, str) else tuple(fields)


def streams_of(outputs: Outputs | None) -> dict[str, tuple[str, ...]]:
    if outputs is None:
        return {}
    streams = outputs if isinstance(outputs, Mapping) else {"default": outputs}
    return {stream: names(fields) for stream, fields in streams.items()}


_row_type = functools.lru_cache(maxsize=1024)(row_type)


def make_row(
    source: str, stream: str, fields: Sequence[str], values: Sequence[Any], key: Sequence[str] = ()
) -> Row:
    return _row_type(source, stream, tuple(fields), tuple(key))(values)


def emitted_row(context: Context, effect: Effect) -> Row:
    """The row that an emit would give the next bolt."""
    stream, *values = effect[1:] if isinstance(effect, list) else ("default", *effect)
    return make_row(context.component, stream, context.outputs[stream], values)


def on_stream(rows: Sequence[Row], stream: str, known: Mapping[str, object]) -> list[Row]:
    """A stream that does not exist is an error, since an empty list would pass a wrong test."""
    if stream not in known:
        raise ValueError(f"there is no stream {stream!r} among {list(known)}")
    return [row for row in rows if row._stream == stream]


def as_record(record: object) -> dict[str, Any]:
    """The fields of a dict, a dataclass or a named tuple, with values as the engine has them."""
    try:
        fields = plain(record._asdict() if hasattr(record, "_asdict") else record)
    except Unfit as unfit:
        raise unfit.told_of("record", "send") from None
    if not isinstance(fields, dict):
        raise TypeError(f"a record is a dict or a dataclass, and not {type(record).__name__}")
    return fields
