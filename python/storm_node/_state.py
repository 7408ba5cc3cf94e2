"""The values that a bolt keeps for each key."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from ._scope import ABSENT, Live, Scope, current, scope_for
from ._time import Span, span_micros
from ._values import SCALARS, Unfit, freeze_state, thaw, thaw_state

T = TypeVar("T")


# A type checker is told of the descriptor's methods, and not of those of a property.
if TYPE_CHECKING:
    _Property = object
else:
    _Property = property


class State(_Property, Generic[T]):
    """A value that a bolt keeps for each key. It survives crashes, rescales and updates.

    Declare it in the class, and use it as an attribute of `self`. Assign to it, change it in
    place, or `del` it. What a row has done counts only if the row succeeds.

    Args:
        make: Makes the value of a key that has none, as `int`, `list` or a dataclass does.
        expire_after: Drops a key's value once it has not changed for this long, by the clock.
        version: Raise it when stored values would be misread. `update` then needs `migrate`.
        migrate: Is given a stored version and its value, and returns the new value. A dataclass
            comes as a dict of its fields.
        name: The name that the state is stored under, if that is not the attribute's.
    """

    def __init__(
        self,
        make: Callable[[], T],
        *,
        expire_after: Span | None = None,
        version: int = 1,
        migrate: Callable[[int, Any], T] | None = None,
        name: str | None = None,
    ) -> None:
        if not callable(make):
            raise TypeError(
                f"State takes what makes a first value, such as `int` or `lambda: {make!r}`"
            )
        self.make = make
        self.expiry_micros = None if expire_after is None else span_micros(expire_after)
        if self.expiry_micros is not None and self.expiry_micros <= 0:
            raise ValueError("`expire_after` must be more than zero")
        if type(version) is not int or not 0 < version < 2**32:
            raise ValueError("`version` must be a whole number from 1 on")
        self.version = version
        self.migrate = migrate
        self._bind(name or "")

    def __set_name__(self, owner: type, name: str) -> None:
        self._bind(self.name or name)

    if TYPE_CHECKING:

        @overload
        def __get__(self, bolt: None, owner: type | None = None) -> "State[T]": ...

        @overload
        def __get__(self, bolt: object, owner: type | None = None) -> T: ...

        def __get__(self, bolt: object, owner: type | None = None) -> Any: ...

        def __set__(self, bolt: object, value: T) -> None: ...

        def __delete__(self, bolt: object) -> None: ...

    def _bind(self, name: str) -> None:
        """Makes this a property. Its functions run several times a row, so scalars take no call."""
        self.name = name
        current_scope = current.get

        def read(bolt: object) -> Any:
            try:
                scope = current_scope()
                value = scope.columns[name].values[scope.slots[scope.index]]
            except (LookupError, TypeError):
                self._require_key()
                raise
            if type(value) in SCALARS:
                return value
            if type(value) is not Live:
                return self._make_live(scope, value)
            value.index = scope.index
            return value.value

        def write(bolt: object, value: Any) -> None:
            try:
                scope = current_scope()
                column = scope.columns[name]
                slot = scope.slots[scope.index]
            except (LookupError, TypeError):
                self._require_key()
                raise
            old = column.values[slot]
            if type(value) in SCALARS and type(old) is not Live:
                column.before.setdefault(scope.index, old)
                column.values[slot] = value
            else:
                # This fails on the line that is at fault.
                frozen = self._freeze(value)
                owner = scope.owners.get(id(value))
                # Two states are stored apart, so they must not share an object in the meantime.
                if owner is not None and owner is not old and owner.value is value:
                    value = thaw_state(frozen, self._usual, self.make)
                live = old if type(old) is Live else self._add_live(scope, old, value)
                scope.owners[id(value)] = live
                live.index = scope.index
                live.value = value
                live.is_assigned = True

        property.__init__(cast(property, self), read, write, lambda _: self._delete())

    def _require_key(self) -> Scope:
        subject = f"state `{self.name}`"
        scope = scope_for(subject)
        scope.place(subject)
        return scope

    def _delete(self) -> None:
        scope = self._require_key()
        column = scope.columns[self.name]
        slot = scope.slots[scope.index]
        old = column.values[slot]
        if type(old) is Live:
            old.index = scope.index
            scope.live[:] = (live for live in scope.live if live is not old)
            old = old.stored
        column.before.setdefault(scope.index, old)
        column.values[slot] = ABSENT

    def _make_live(self, scope: Scope, stored: Any) -> Any:
        """Merely reading a key's first value stores it only if `make` may give another later."""
        if stored is not ABSENT:
            return self._add_live(scope, stored, thaw_state(stored, self._usual, self.make)).value
        value = self.make()
        if not self._is_constant:
            self._add_live(scope, stored, value).is_assigned = True
        elif type(value) not in SCALARS:
            self._add_live(scope, stored, value)
        return value

    @cached_property
    def _is_constant(self) -> bool:
        return _makes_a_constant(self.make) or self._blank in ([], {})

    def _add_live(self, scope: Scope, stored: Any, value: Any) -> Live:
        live = Live(self, scope.index, stored, value)
        scope.columns[self.name].values[scope.slots[scope.index]] = live
        scope.live.append(live)
        scope.owners[id(value)] = live
        return live

    @cached_property
    def _usual(self) -> type:
        return type(self.make())

    @cached_property
    def _blank(self) -> Any:
        return self._freeze(self.make())

    def _freeze(self, value: Any) -> Any:
        try:
            return freeze_state(value, self._usual)
        except Unfit as unfit:
            raise unfit.told_of(f"state {self.name}", "store") from None

    def _migrated(self, version: int, stored: Any) -> Any:
        """Converts a value that was stored under another version."""
        if self.migrate is None:
            raise TypeError(f"state `{self.name}` has no `migrate` function")
        return self._freeze(self.migrate(version, thaw(stored, lenient=True)))


def _makes_a_constant(make: Callable[[], Any]) -> bool:
    if not isinstance(make, type):
        return False
    fields = getattr(make, "__dataclass_fields__", None)
    if fields is None:
        return make.__module__ in ("builtins", "collections", "decimal")
    factories = [it.default_factory for it in fields.values() if callable(it.default_factory)]
    return not hasattr(make, "__post_init__") and all(map(_makes_a_constant, factories))
