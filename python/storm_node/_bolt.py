"""The class that a bolt derives from."""

from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple, overload

from ._context import Context
from ._row import Row
from ._scope import CANCEL_TIMER, EMIT, SET_TIMER, Scope, checked, current, scope_for
from ._state import State
from ._time import Span, from_micros, span_micros, to_micros
from ._values import SCALARS


class Timer(NamedTuple):
    """A timer that has come due."""

    at: datetime
    event_time: bool
    """Whether it goes by event time, and not by the clock."""


class Bolt:
    """A step that takes rows and may emit more. Define `process` or `process_batch`.

    Each task has its own instance, made with the `args` of its `with`. Any hook may be `async`.
    When a hook raises, none of its emits, timers or changes of state count. Attributes that are
    not a `State` are lost with the process.
    """

    context: Context
    """The task's place in its topology."""
    tick_every: Span | None = None
    """How often `tick` is called. The default is `topology.tick.tuple.freq.secs`, or a second."""
    concurrency: int = 16
    """How many rows an `async def process` may work on at once. One key's rows take turns."""

    def open(self) -> Awaitable[None] | None:
        """Is called once, before any row."""
        return None

    def process(self, row: Row) -> Awaitable[None] | None:
        """Handles one row. The bolt's states are those of the row's key."""
        raise NotImplementedError

    def process_batch(self, rows: "Batch") -> Awaitable[None] | None:
        """Handles up to 1,024 rows that have come together, in place of `process`.

        After an error the rows come again in smaller batches, until one row is found at fault.
        """
        raise NotImplementedError

    def on_timer(self, timer: Timer) -> Awaitable[None] | None:
        """Is called when a timer is due. The bolt's states are those of the timer's key."""
        raise NotImplementedError

    def tick(self) -> Awaitable[None] | None:
        """Is called as `tick_every` says."""
        return None

    def finish(self) -> Awaitable[None] | None:
        """Is called when the input has ended or the topology is being killed. It may emit."""
        return None

    def close(self) -> Awaitable[None] | None:
        """Is called once, last, unless the process has died."""
        return None

    def emit(self, *values: Any, stream: str = "default") -> None:
        """Emits a tuple, with one value for each of the stream's fields."""
        scope = current.get(None) or scope_for("`emit`")
        if stream != "default":
            scope.effects.append([EMIT, str(stream), *checked(scope.context, stream, values)])
            return
        if len(values) == scope.width:
            for value in values:
                if type(value) not in SCALARS:
                    break
            else:
                scope.effects.append(values)
                return
        scope.effects.append(tuple(checked(scope.context, stream, values)))

    def set_timer(self, at: datetime | Span, *, event_time: bool = False) -> datetime:
        """Has `on_timer` called for the current key, and returns the time that it is set for.

        A length of time counts from `now` or, in event time, from `event_time`. A key has one
        timer for each time, however often it is set. Timers are part of the bolt's state.
        """
        return _change_timer(self, SET_TIMER, at, event_time)

    def cancel_timer(self, at: datetime, *, event_time: bool = False) -> None:
        """Takes back the current key's timer for that time, if there is one."""
        _change_timer(self, CANCEL_TIMER, at, event_time)

    def keys(self, state: State[Any] | str | None = None) -> Iterator[Any]:
        """Visits each of this task's keys that has a value in `state`, in `tick` or `finish`.

        Inside the loop, the bolt's states are those of that key. A bolt with one state need not
        name it.
        """
        scope = scope_for("`keys`")
        if scope.scan is None:
            raise RuntimeError("`keys` can be used only in `tick` and `finish`, one loop at a time")
        names = list(scope.columns)
        name = state.name if isinstance(state, State) else state
        if name is None and len(names) == 1:
            name = names[0]
        if name is None or name not in names:
            raise ValueError(f"`keys` takes one of the bolt's states, which are {names}")
        return _visit_keys(scope, name)

    @property
    def key(self) -> Any:
        """The current key: the value of its one field, or else a tuple."""
        return _key_of(scope_for("`key`"))

    @property
    def now(self) -> datetime:
        """The clock that timers go by, as of the current batch."""
        return from_micros(scope_for("`now`").clock.now)

    @property
    def watermark(self) -> datetime | None:
        """How far event time has come. A row whose time is not past this is late."""
        watermark = scope_for("`watermark`").clock.watermark
        return None if watermark is None else from_micros(watermark)

    @property
    def event_time(self) -> datetime:
        """The time in the current row's field that the option `time` names, or an event timer's."""
        return from_micros(_event_micros(scope_for("`event_time`")))


_NOTHING = object()

_QUICK_EMIT = """
def emit({parameters}, /, stream=nothing):
    if stream is nothing and {are_scalars}:
        try:
            return current_scope().effects.append(({values},))
        except LookupError:
            pass
    emit_any(({values},), stream)
"""


def quicken_emit(bolt: Bolt) -> None:
    """Gives a bolt with one stream an `emit` with a parameter for each field, at half the cost."""
    outputs = bolt.context.outputs
    if type(bolt).emit is not Bolt.emit or list(outputs) != ["default"] or not outputs["default"]:
        return

    def emit_any(values: tuple[Any, ...], stream: Any) -> None:
        if stream is not _NOTHING and stream != "default":
            raise ValueError(
                f"{bolt.context.component!r} has only the stream 'default', with the fields "
                f"{list(outputs['default'])}, and `emit` also got {stream!r}"
            )
        Bolt.emit(bolt, *(value for value in values if value is not _NOTHING))

    names = [f"value{index}" for index in range(len(outputs["default"]))]
    source = _QUICK_EMIT.format(
        parameters=", ".join(f"{name}=nothing" for name in names),
        are_scalars=" and ".join(f"type({name}) in scalars" for name in names),
        values=", ".join(names),
    )
    names_in_source: dict[str, Any] = {
        "nothing": _NOTHING,
        "scalars": SCALARS,
        "current_scope": current.get,
        "emit_any": emit_any,
    }
    exec(source, names_in_source)
    bolt.emit = names_in_source["emit"]  # type: ignore[method-assign]


def _key_of(scope: Scope) -> Any:
    index = scope.place("`key`")
    if scope.rows:
        row = scope.rows[index]
        values = tuple(row[field] for field in row._key_fields)
    else:
        values = tuple(scope.keys[index])
    return values[0] if len(values) == 1 else values


def _event_micros(scope: Scope) -> int:
    if not scope.times:
        raise RuntimeError(
            "there is no event time here: that takes an event timer, or a row and the option `time`"
        )
    return scope.times[scope.place("`event_time`")]


def _change_timer(bolt: Bolt, change: int, at: datetime | Span, event_time: bool) -> datetime:
    scope = scope_for("a timer")
    scope.place("a timer")
    if type(bolt).on_timer is Bolt.on_timer:
        raise TypeError(f"`{type(bolt).__name__}` uses timers, and has no `on_timer`")
    if event_time and not scope.context.has_event_time:
        raise RuntimeError("no event time comes to this bolt: name its field in the option `time`")
    if isinstance(at, datetime):
        micros = to_micros(at)
    else:
        micros = (_event_micros(scope) if event_time else scope.clock.now) + span_micros(at)
    time = from_micros(micros)
    scope.effects.append([change, micros, bool(event_time)])
    return time


def _visit_keys(scope: Scope, state: str) -> Iterator[Any]:
    scan = scope.scan
    assert scan is not None
    scope.scan = None
    try:
        has_keys = scan(state, True)
        while has_keys:
            for index in range(len(scope.keys)):
                scope.move_to(index)
                scope.effects.append(index)
                yield _key_of(scope)
            has_keys = scan(state, False)
    finally:
        scope.scan = scan


class Batch(Sequence[Row]):
    """The rows that `process_batch` is given.

    Inside a loop over the batch, the bolt's states, timers and emits belong to the loop's row, as
    in `process`. What is emitted elsewhere stems from all the rows, and is sent after the rest.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._views = [scope.view(index) for index in range(len(scope.rows))]

    def __len__(self) -> int:
        return len(self._scope.rows)

    @overload
    def __getitem__(self, index: int) -> Row: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Row]: ...

    def __getitem__(self, index: int | slice) -> Row | Sequence[Row]:
        return self._scope.rows[index]

    def __iter__(self) -> Iterator[Row]:
        outer = view = current.get()
        try:
            for view, row in zip(self._views, self._scope.rows, strict=True):
                current.set(view)
                yield row
        finally:
            # A loop that was left early may be finalized much later, during another call.
            if current.get(None) is view:
                current.set(outer)

    @contextmanager
    def at(self, index: int) -> Iterator[Row]:
        """Makes one row the current one of this asyncio task, as in `with rows.at(3) as row:`."""
        token = current.set(self._views[index])
        try:
            yield self[index]
        finally:
            current.reset(token)
