"""What the engine keeps for one task of a bolt: values that expire, and timers."""

import heapq
import itertools
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from .._scope import ABSENT, Stored
from .._state import State


class Key:
    """The values of a key's fields. As in the engine, keys are equal if their plain texts are."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = list(values)
        self._texts = tuple(map(_plain_text, values))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._texts == other._texts

    def __hash__(self) -> int:
        return hash(self._texts)


def _plain_text(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case str():
            return re.sub(r"^(-?(?:0|[1-9]\d*))\.00?$", r"\1", value)
        case float() | Decimal():
            return f"{Decimal(str(value)).normalize():f}"
        case datetime():
            return value.isoformat().replace("+00:00", "Z")
        case _:
            return repr(value)


class _Entry(NamedTuple):
    value: Any
    written_at: int


class Store:
    """The stored values of a bolt's states. Times are microseconds since 1970."""

    def __init__(self) -> None:
        self._states: Mapping[str, State[Any]] = {}
        self._entries: dict[str, dict[Key, _Entry]] = {}

    def adopt(self, states: Mapping[str, State[Any]]) -> None:
        """Goes on with the states of a new version of the bolt, or refuses as `update` does."""
        entries = {}
        for name, old in self._states.items():
            new = states.get(name)
            if new is None:
                raise ValueError(f"the new bolt has no state `{name}`, which would be lost")
            entries[name] = self._entries[name]
            if new.version != old.version:
                entries[name] = {
                    key: entry._replace(value=new._migrated(old.version, entry.value))
                    for key, entry in self._entries[name].items()
                }
        self._entries = {name: entries.get(name, {}) for name in states}
        self._states = states

    def get(self, state: str, key: Key, now: int) -> Any:
        entry = self._entries[state].get(key)
        expiry = self._states[state].expiry_micros
        if entry is None or (expiry is not None and entry.written_at + expiry <= now):
            return ABSENT
        return entry.value

    def keys(self, state: str, now: int) -> list[Key]:
        return [key for key in self._entries[state] if self.get(state, key, now) is not ABSENT]

    def read(self, keys: Sequence[Key], now: int) -> Stored:
        return {state: [self.get(state, key, now) for key in keys] for state in self._states}

    def write(
        self, keys: Sequence[Key], changes: Mapping[str, Mapping[int, Any]], now: int
    ) -> None:
        for state, of_slot in changes.items():
            for slot, value in of_slot.items():
                if value is ABSENT:
                    self._entries[state].pop(keys[slot], None)
                else:
                    self._entries[state][keys[slot]] = _Entry(value, now)


class Timers:
    """The timers that go by one kind of time. A key has at most one for each instant."""

    def __init__(self) -> None:
        self._set: set[tuple[int, Key]] = set()
        #: Has cancelled timers too. The middle number keeps the order in which they were set.
        self._queue: list[tuple[int, int, Key]] = []
        self._order = itertools.count()

    def set(self, at: int, key: Key) -> None:
        self._set.add((at, key))
        heapq.heappush(self._queue, (at, next(self._order), key))

    def cancel(self, at: int, key: Key) -> None:
        self._set.discard((at, key))

    def first(self) -> tuple[int, Key] | None:
        while self._queue:
            at, _, key = self._queue[0]
            if (at, key) in self._set:
                return at, key
            heapq.heappop(self._queue)
        return None
