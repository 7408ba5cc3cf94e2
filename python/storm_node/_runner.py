"""Runs one task of a bolt or a spout. It does no I/O, so the child and tests drive it alike."""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

from ._bolt import Batch, Bolt, Timer, quicken_emit
from ._context import Context
from ._declare import declare, defines, states_of
from ._errors import Failure, Reject
from ._row import Row, row_type
from ._scope import REJECT, Clock, Effect, Scope, Stored, current
from ._spout import DONE, Spout
from ._state import State
from ._time import from_micros, span_micros
from ._values import Unfit, freeze, thaw

if TYPE_CHECKING:
    import asyncio

C = TypeVar("C", Bolt, Spout)

# After this long a bolt takes no further row of a request, so that its output goes out.
_BOLT_TURN_SECONDS = 0.02
# Reading the clock would be a tenth of a quick row's cost, so that is done once for so many.
_QUICK_ROWS = 32
_QUICK_ROW_SECONDS = 20e-6
# A spout is asked for no more after this long, which bounds the wait of its first tuple.
_SPOUT_TURN_SECONDS = 0.001
_NO_STATES: Stored = {}


class Reply(NamedTuple):
    """What a request has led to."""

    effects: Sequence[Any] = ()
    """The effects in their order. For rows, None ends those of each row that is done, and what
    follows the last None stems from all of them. In `tick` and `finish`, a number says which key
    of the page the timers after it belong to."""
    changes: Mapping[str, Mapping[int, Any]] = {}
    """For each state, the new value of each slot that has one. `ABSENT` deletes it."""
    failure: Failure | None = None
    """The error of the hook, or of the row after those that are done. With no row done and no
    error, the row at fault is not known, and the rows must be given again in smaller batches."""


class Page(NamedTuple):
    """Some keys, each as the values of its fields, and their stored values."""

    keys: Sequence[Sequence[Any]]
    stored: Stored


Scan = Callable[[Reply, str, bool], Page]
"""Takes the work so far, a state's name and whether to start over. Gives the next keys, if any."""


class _Runner(Generic[C]):
    def __init__(self, cls: type[C], context: Context, args: Mapping[str, Any] = {}) -> None:
        """Makes the instance. Like `open` and `close`, it raises what the component raises."""
        self.declared = declare(cls)
        self.context = context
        self.loop: asyncio.AbstractEventLoop | None = None
        """The event loop of the component's hooks, once one of them has needed it."""
        if inspect.getmembers(cls, inspect.iscoroutinefunction):
            self._start_loop()
        self.instance: C = cls(**args)
        self.instance.context = context

    def _start_loop(self) -> "asyncio.AbstractEventLoop":
        import asyncio

        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        return self.loop

    def _wait(self, result: Any) -> Any:
        """Gives a hook's result, after waiting for it if the hook is `async`."""
        if result is None or not inspect.isawaitable(result):
            return result
        return (self.loop or self._start_loop()).run_until_complete(result)

    def open(self) -> None:
        self._wait(self.instance.open())
        for name, value in vars(self.instance).items():
            if isinstance(value, State):
                raise TypeError(f"state `{name}` is set on an instance: declare it in the class")

    def close(self) -> None:
        try:
            self._wait(self.instance.close())
        finally:
            if self.loop is not None:
                self.loop.close()


class BoltRunner(_Runner[Bolt]):
    """Runs a bolt. It keeps no state: each call is given stored values, and gives changes."""

    def __init__(self, cls: type[Bolt], context: Context, args: Mapping[str, Any] = {}) -> None:
        super().__init__(cls, context, args)
        self.states = states_of(cls)
        self.row_types = [row_type(*it) for it in context.inputs]
        """The class of each input's rows."""
        self.is_concurrent = inspect.iscoroutinefunction(cls.process)
        """Whether rows go to `process_async`, and not to `process`."""
        self._takes_batches = defines(cls, "process_batch")
        quicken_emit(self.instance)

    def tick_micros(self) -> int | None:
        every = self.instance.tick_every
        return None if every is None else span_micros(every)

    def _scope(
        self,
        clock: Clock,
        rows: Sequence[Row],
        slots: Sequence[int],
        stored: Stored,
        times: Sequence[int],
    ) -> Scope:
        scope = Scope(self.context, clock)
        scope.load(slots, stored)
        scope.rows = rows
        scope.times = times
        return scope

    def process(
        self,
        clock: Clock,
        rows: Sequence[Row],
        slots: Sequence[int] = (),
        stored: Stored = _NO_STATES,
        times: Sequence[int] = (),
    ) -> Reply:
        """Works on rows until one fails or the turn is over. A rejected row counts as done.

        `slots` has each row's slot if the bolt has states, and `times` its event time if the bolt
        has the option `time`.
        """
        scope = self._scope(clock, rows, slots, stored, times)
        token = current.set(scope)
        try:
            return self._process_batch(scope) if self._takes_batches else self._process_each(scope)
        finally:
            scope.end()
            current.reset(token)

    def _process_each(self, scope: Scope) -> Reply:
        process = self.instance.process
        rows = scope.rows
        effects = scope.effects
        live = scope.live
        start = 0
        stride = 1
        began = looked = monotonic()
        while start < len(rows) and looked - began < _BOLT_TURN_SECONDS:
            for index in range(start, min(start + stride, len(rows))):
                scope.index = index
                try:
                    result = process(rows[index])
                    if result is not None:
                        _refuse_result(self._wait(result))
                    if live:
                        scope.commit()
                except Exception as error:
                    if not scope.can_undo_row():
                        return Reply()
                    failure = _fail_row(scope, error)
                    if failure is not None:
                        return _end_rows(scope, failure)
                effects.append(None)
            start += stride
            before, looked = looked, monotonic()
            stride = _QUICK_ROWS if looked - before < stride * _QUICK_ROW_SECONDS else 1
        return _end_rows(scope, None)

    def _process_batch(self, scope: Scope) -> Reply:
        batch = Batch(scope)
        try:
            _refuse_result(self._wait(self.instance.process_batch(batch)))
            scope.commit_lingering()
        except Exception as error:
            failure = Failure.of(error)
            if len(batch) == 1 and failure.kind == "reject":
                return Reply([[REJECT, failure.text], None])
            if len(batch) == 1 or failure.kind == "outage":
                return Reply(failure=failure)
            if failure.kind == "retry":
                headline = failure.text.partition("\n")[0]
                print(f"a batch of {len(batch)} rows is split after {headline}", file=sys.stderr)
            return Reply()
        effects: list[Effect | None] = []
        for view in batch._views:
            effects += view.end()
            effects.append(None)
        return Reply(effects + scope.effects, scope.changes())

    async def process_async(
        self,
        clock: Clock,
        row: Row,
        stored: Stored = _NO_STATES,
        times: Sequence[int] = (),
        timeout: float | None = None,
    ) -> Reply:
        """Works on one row, whose slot is 0. It must run as an asyncio task of its own."""
        import asyncio

        scope = self._scope(clock, [row], [0], stored, times)
        scope.index = 0
        current.set(scope)
        task = asyncio.current_task()
        assert task is not None
        overdue = f"the call was cancelled after {timeout} s (`topology.subprocess.timeout.secs`)"
        alarm = task.get_loop().call_later(timeout, task.cancel, overdue) if timeout else None
        try:
            _refuse_result(await self.instance.process(row))  # type: ignore[misc]
            scope.move_to(0)
        except (Exception, asyncio.CancelledError) as error:
            failure = _fail_row(scope, error)
            if failure is not None:
                return Reply(failure=failure)
        finally:
            if alarm is not None:
                alarm.cancel()
            effects = scope.end()
        return Reply([*effects, None], scope.changes())

    def fire(self, clock: Clock, page: Page, micros: int, event_time: bool) -> Reply:
        """Calls `on_timer` for the page's one key."""
        scope = self._scope(clock, (), [0], page.stored, [micros] if event_time else ())
        scope.keys = page.keys
        scope.index = 0
        timer = Timer(from_micros(micros), event_time)
        return self._call(scope, lambda: self.instance.on_timer(timer))

    def call(self, hook: Literal["tick", "finish"], clock: Clock, page: Page, scan: Scan) -> Reply:
        """Calls a hook that has no row. The page has the one key of a bolt that has no `by`."""
        scope = Scope(self.context, clock)

        def show(page: Page) -> None:
            scope.keys = page.keys
            scope.load(range(len(page.keys)), page.stored)

        def turn_page(state: str, starts_over: bool) -> bool:
            scope.move_to(None)
            show(scan(Reply(scope.effects, scope.changes()), state, starts_over))
            scope.effects = []
            # A bolt's only key stays the current one after a loop.
            if page.keys and not scope.keys:
                show(scan(Reply(), "", True))
                scope.index = 0
                return False
            return bool(scope.keys)

        show(page)
        scope.scan = turn_page
        scope.index = 0 if page.keys else None
        return self._call(scope, getattr(self.instance, hook))

    def _call(self, scope: Scope, hook: Callable[[], Any]) -> Reply:
        token = current.set(scope)
        try:
            _refuse_result(self._wait(hook()))
            scope.move_to(None)
        except Exception as error:
            return Reply(failure=Failure.of(error))
        finally:
            effects = scope.end()
            current.reset(token)
        return Reply(effects, scope.changes())


def _refuse_result(result: object) -> None:
    """Nothing takes what a hook returns, so a record that was meant to go out would be lost."""
    if result is not None:
        kind = type(result).__name__
        raise TypeError(f"the hook returned a `{kind}`: call `self.emit`, and return nothing")


def _end_rows(scope: Scope, failure: Failure | None) -> Reply:
    try:
        scope.commit_lingering()
    except Exception:
        # Any of the rows may have made a value that cannot be stored.
        return Reply()
    return Reply(scope.effects, scope.changes(), failure)


def _fail_row(scope: Scope, error: BaseException) -> Failure | None:
    """Undoes the current row. Gives its failure, unless it is rejected and so is done."""
    scope.undo_row()
    failure = Failure.of(error)
    if not isinstance(error, Reject):
        return failure
    scope.effects.append([REJECT, failure.text])
    return None


class Turn(NamedTuple):
    """What a spout has done in one turn."""

    effects: Sequence[Any]
    """The emits and rejects. Those that follow a `TRACK` are numbered from 0, over all turns."""
    status: Literal["more", "idle", "done"]
    positions: Any
    """The stored form of the positions behind those effects, or None."""
    failure: Failure | None


class SpoutRunner(_Runner[Spout]):
    """Runs a spout, and keeps the ids of its pending tuples."""

    def __init__(self, cls: type[Spout], context: Context, args: Mapping[str, Any] = {}) -> None:
        super().__init__(cls, context, args)
        self._pending: dict[int, Any] = {}
        self._next_number = 0
        self._untold: deque[tuple[Callable[[Any], Any], int]] = deque()
        """The acks and fails that the spout has yet to take without an error."""
        self._restored: dict[str, Any] = {}
        self._positions: Any = None
        """The stored form of the positions behind all that has been sent."""
        self._must_rewind = False
        self._max_burst = sys.maxsize

    def rewind(self, stored: Sequence[Any]) -> None:
        """Gives the spout the stored positions of all tasks. A later task's win."""
        positions = {name: it for of_task in stored for name, it in thaw(of_task).items()}
        self._restored = positions.copy()
        self._wait(self.instance.rewind(positions))
        self._positions = self.positions()

    def committed(self, stored: Any) -> None:
        self._wait(self.instance.committed(thaw(stored)))

    def turn(self, acked: Sequence[int], failed: Sequence[int], allowance: int) -> Turn:
        """Tells the spout of tuples by their numbers, and asks for up to `allowance` more."""
        spout = self.instance
        effects: list[Any] = []
        spout._effects = effects
        spout._ids = []
        self._untold += [(spout.ack, it) for it in acked] + [(spout.fail, it) for it in failed]
        failure = None
        status: Literal["more", "idle", "done"] = "more"
        try:
            self._tell()
            if self._must_rewind:
                self._wait(spout.rewind(self._restored | thaw(self._positions or {})))
                self._must_rewind = False
            status = self._ask(effects, allowance)
        except Exception as error:
            failure = Failure.of(error)
        spout._effects = None
        self._pending.update(enumerate(spout._ids, self._next_number))
        self._next_number += len(spout._ids)
        if not self._must_rewind:
            self._positions = self.positions()
        return Turn(effects, status, self._positions, failure)

    def _tell(self) -> None:
        while self._untold:
            hook, number = self._untold[0]
            try:
                self._wait(hook(self._pending[number]))
            except Reject as error:
                self.instance.reject(repr(self._pending[number]), Failure.of(error).text)
            del self._pending[number]
            self._untold.popleft()

    def _ask(self, effects: list[Any], allowance: int) -> Literal["more", "idle", "done"]:
        ask = self.instance.next
        ids = self.instance._ids
        earlier_effects = len(effects)
        earlier_ids = len(ids)
        allowance = min(allowance, self._max_burst)
        self._max_burst = min(self._max_burst * 2, sys.maxsize)
        deadline = monotonic() + _SPOUT_TURN_SECONDS
        # A tuple with an id takes two effects.
        while (before := len(effects)) - len(ids) < allowance:
            try:
                result = ask()
                if result is not None:
                    result = self._wait(result)
                    if result is DONE:
                        return "done"
                    _refuse_result(result)
            except Reject as error:
                self.instance.reject(None, Failure.of(error).text)
            except Exception:
                # Nothing says whether its positions are before or behind what the call emitted.
                if len(effects) > before and self.declared["rewinds"]:
                    del effects[earlier_effects:]
                    del ids[earlier_ids:]
                    self._must_rewind = True
                    self._max_burst = 1
                raise
            if len(effects) == before:
                return "idle"
            if monotonic() > deadline:
                break
        return "more"

    def positions(self) -> Any:
        """Gives the stored form. An error ends a turn's child, lest its tuples count twice."""
        if not self.declared["rewinds"]:
            return None
        positions = self._wait(self.instance.positions())
        if not isinstance(positions, Mapping) or not all(type(it) is str for it in positions):
            raise TypeError("`positions` must return a dict from names to positions")
        try:
            return freeze(dict(positions))
        except Unfit as unfit:
            raise unfit.told_of("positions", "store") from None
