"""What a bolt's code reads and changes during one request of the engine.

The child keeps no state between requests. Each request brings the stored values of its keys, and
numbers those keys as *slots*. A row works on *live* objects that are made from them, and only a
row that succeeds has them stored again. A scalar needs no such copy.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from ._context import Context
from ._row import Row
from ._values import SCALARS, Unfit, plain

if TYPE_CHECKING:
    from ._state import State

ABSENT: Final[Any] = ()
"""Stands for the stored value of a key that has none. No value is a tuple."""

# A list or a dict of so many items is not copied for each row.
_LARGE_ITEMS = 256

# An effect is a tuple, which is emitted on the default stream, or a list that starts with one of:
EMIT: Final = 0  # The stream's name and the values follow.
SET_TIMER: Final = 1  # The time in microseconds follows, and whether it is event time.
CANCEL_TIMER: Final = 2  # The same follows.
REJECT: Final = 3  # The cause follows. It is the only effect of its row.

Effect = tuple[Any, ...] | list[Any]
Stored = Mapping[str, Sequence[Any]]
"""For each state's name, the stored value of each slot."""


class Clock(NamedTuple):
    """The engine's times, in microseconds since 1970."""

    now: int
    watermark: int | None = None


class Column:
    """One state's values in a request."""

    __slots__ = ("before", "values")

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = list(values)
        """For each slot, its stored value, or a `Live` while its row is being worked on."""
        self.before: dict[int, Any] = {}
        """For the index of each row that has written, the value that its slot had before."""


class Live:
    """An object that a row may change in place, or one that it has assigned."""

    __slots__ = ("index", "is_assigned", "state", "stored", "value")

    def __init__(self, state: "State[Any]", index: int, stored: Any, value: Any) -> None:
        self.index = index
        """The latest row that has used it."""
        self.state = state
        self.stored = stored
        self.value = value
        self.is_assigned = False
        """Whether it is written even if it equals what is stored, which puts its expiry off."""


class Scope:
    __slots__ = (
        "clock",
        "columns",
        "context",
        "effects",
        "index",
        "keys",
        "lingering",
        "live",
        "owners",
        "rows",
        "scan",
        "slots",
        "times",
        "width",
    )

    def __init__(self, context: Context, clock: Clock) -> None:
        self.context = context
        self.clock = clock
        fields = context.outputs.get("default")
        self.width = -1 if fields is None else len(fields)
        self.effects: list[Any] = []
        self.index: Any = None
        """The place of the current row or key in the sequences below, or None."""
        self.rows: Sequence[Row] = ()
        self.keys: Sequence[Sequence[Any]] = ()
        """The values of each key, in a request that has no rows."""
        self.times: Sequence[int] = ()
        self.slots: Sequence[int] = ()
        self.columns: dict[str, Column] = {}
        self.live: list[Live] = []
        """The objects that the current row has made live."""
        self.lingering: list[Live] = []
        """The large objects of earlier rows. They stay live, since copying one takes long."""
        self.owners: dict[int, Live] = {}
        """What each live object belongs to, by its `id`."""
        self.scan: Callable[[str, bool], bool] | None = None
        """Loads the first or the next keys of a state, and says whether there were any."""

    def load(self, slots: Sequence[int], stored: Stored) -> None:
        self.slots = slots
        self.owners.clear()
        self.columns = {name: Column(values) for name, values in stored.items()}

    def view(self, index: int) -> "Scope":
        """Makes a scope for one row of a batch, which has its own effects and shares all else."""
        view = Scope.__new__(Scope)
        view.index = index
        view.effects = []
        view.clock = self.clock
        view.columns = self.columns
        view.context = self.context
        view.keys = self.keys
        view.lingering = self.lingering
        view.live = self.live
        view.owners = self.owners
        view.rows = self.rows
        view.scan = self.scan
        view.slots = self.slots
        view.times = self.times
        view.width = self.width
        return view

    def changes(self) -> dict[str, dict[int, Any]]:
        """Gives, for each state, the value of each slot that has been written."""
        changes = {}
        for name, column in self.columns.items():
            slots = list(map(self.slots.__getitem__, column.before))
            changes[name] = dict(zip(slots, map(column.values.__getitem__, slots), strict=True))
        return changes

    def place(self, subject: str) -> int:
        """Gives the index of the current row or key, for a `subject` that needs one."""
        if self.index is None:
            raise RuntimeError(
                f"{subject} belongs to a key, and there is none here. Use it in `process` or "
                "`on_timer`, in a loop over a batch, or in a loop over `self.keys()`"
            ) from None
        return int(self.index)

    def commit(self) -> None:
        """Turns the current row's live objects back into stored values, or lets them linger."""
        large = []
        for live in self.live:
            if self.index + 1 < len(self.rows) and _is_large(live.stored):
                large.append(live)
            else:
                self._store(live)
        self.lingering += large
        self.live.clear()

    def commit_lingering(self) -> None:
        """Turns all objects that are still live back into stored values."""
        for live in self.lingering + self.live:
            if self.columns[live.state.name].values[self.slots[live.index]] is live:
                self._store(live)
        self.lingering.clear()
        self.live.clear()

    def _store(self, live: Live) -> None:
        state = live.state
        column = self.columns[state.name]
        new = state._freeze(live.value)
        old = state._blank if live.stored is ABSENT else live.stored
        # Only the text tells 1 from 1.0, and `Decimal("1.5")` from `Decimal("1.50")`.
        if live.is_assigned or new != old or repr(new) != repr(old):
            column.before.setdefault(live.index, live.stored)
        else:
            new = live.stored
        column.values[self.slots[live.index]] = new

    def can_undo_row(self) -> bool:
        """It cannot be undone alone once it has used an object that earlier rows have changed."""
        return all(live.index != self.index for live in self.lingering)

    def end(self) -> list[Any]:
        """Gives the effects. A task that a hook has left running can then add no more."""
        effects = self.effects
        self.effects = _Ended()
        self.index = None
        return effects

    def move_to(self, index: int | None) -> None:
        """Makes another row or key the current one, and keeps what was done for the last."""
        if self.live:
            self.commit()
        self.index = index

    def undo_row(self) -> None:
        """Takes back the current row's effects, and all that it has done to state."""
        for live in self.live:
            self.columns[live.state.name].values[self.slots[self.index]] = live.stored
        self.live.clear()
        for column in self.columns.values():
            if self.index in column.before:
                column.values[self.slots[self.index]] = column.before.pop(self.index)
        while self.effects and self.effects[-1] is not None:
            self.effects.pop()


class _Ended(list[Any]):
    def append(self, effect: Any) -> None:
        raise RuntimeError("the hook that this belongs to has returned: await all that emits")


def _is_large(stored: Any) -> bool:
    if type(stored) is dict:
        return len(stored) >= _LARGE_ITEMS or any(map(_is_large, stored.values()))
    return type(stored) is list and len(stored) >= _LARGE_ITEMS


current: ContextVar[Scope] = ContextVar("scope")


def scope_for(subject: str) -> Scope:
    scope = current.get(None)
    if scope is None:
        raise RuntimeError(
            f"{subject} cannot be used in `__init__`, `open` or `close`, nor from another thread"
        ) from None
    return scope


def checked(context: Context, stream: str, values: Sequence[Any]) -> list[Any]:
    """Gives the values of an emit, if they suit their stream."""
    fields = context.outputs.get(stream)
    if fields is None:
        raise ValueError(f"stream {stream!r} is not among the `outputs` of {context.component!r}")
    if len(values) != len(fields):
        raise ValueError(
            f"stream {stream!r} has the fields {list(fields)}, and got {len(values)} values"
        )
    emitted = []
    for field, value in zip(fields, values, strict=True):
        try:
            emitted.append(value if type(value) in SCALARS else plain(value))
        except Unfit as unfit:
            raise unfit.told_of(f"field {field}", "emit") from None
    return emitted
