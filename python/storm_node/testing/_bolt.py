"""One task of a bolt, with clocks that only the test moves."""

import asyncio
import itertools
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timezone
from typing import Any, Generic, Literal, TypeVar, cast

from .._app.declare import Outputs
from .._bolt import Bolt
from .._context import Context
from .._declare import defines
from .._row import Row
from .._runner import BoltRunner, Page, Reply
from .._scope import ABSENT, CANCEL_TIMER, REJECT, SET_TIMER, Clock
from .._time import Span, from_micros, span_micros, to_micros
from .._values import plain, thaw_state
from ._output import Rejected, as_record, emitted_row, make_row, names, on_stream, streams_of
from ._store import Key, Store, Timers

B = TypeVar("B", bound=Bolt)

_START = datetime(2026, 1, 1, tzinfo=timezone.utc)
_END_OF_TIME = to_micros(datetime(9999, 12, 30, tzinfo=timezone.utc))
#: The most rows that the engine gives a bolt at once.
_MAX_BATCH = 1024
#: How many timers may fire while a clock stands still, so that an endless chain is an error.
_MAX_TIMERS = 1_000_000
_TICK_SECS = "topology.tick.tuple.freq.secs"


class BoltHarness(Generic[B]):
    """Runs a bolt in this process, through the code that runs it in a worker.

    The harness plays the engine: it stores the state, and fires timers and ticks. Each method that
    runs the bolt returns the rows that were emitted meanwhile, on any stream. A `Reject` goes to
    `rejected`. Any other exception comes out of the method, and what that call did is undone.

    The keywords are those of the bolt in a topology, and `now` is where the clock starts.
    """

    def __init__(
        self,
        bolt: type[B],
        *,
        outputs: Outputs | None = None,
        by: str | Sequence[str] = (),
        time: str | None = None,
        args: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        now: datetime = _START,
    ) -> None:
        self.rejected: list[Rejected] = []
        """The records that the bolt has rejected."""
        self._by = names(by)
        self._time = time
        self._args = args or {}
        self._context = Context(
            outputs=streams_of(outputs),
            component=bolt.__name__,
            config=config,
            has_event_time=time is not None,
        )
        self._clock = Clock(to_micros(now))
        self._store = Store()
        self._clock_timers = Timers()
        self._event_timers = Timers()
        self._emitted: list[Row] = []
        self._open(bolt)

    def __enter__(self) -> "BoltHarness[B]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def instance(self) -> B:
        return cast(B, self._runner.instance)

    @property
    def now(self) -> datetime:
        return from_micros(self._clock.now)

    def send(self, /, *records: object, **fields: object) -> list[Row]:
        """Gives the bolt a batch of dicts or dataclasses, or one record of these fields."""
        return self.send_from("input", *records, **fields)

    def send_from(
        self, source: str | tuple[str, str], /, *records: object, **fields: object
    ) -> list[Row]:
        """As `send`, for a bolt that asks for a row's component, or its component and stream."""
        component, stream = (source, "default") if isinstance(source, str) else source
        rows = []
        for record in map(as_record, [*records, fields] if fields else records):
            if missing := [it for it in (*self._by, self._time) if it and it not in record]:
                raise ValueError(f"the record {record} lacks the field `{missing[0]}`")
            rows.append(make_row(component, stream, list(record), list(record.values()), self._by))
        before = len(self._emitted)
        if self._runner.is_concurrent:
            self._process_side_by_side(rows)
        else:
            self._process_in_batches(rows)
        self._fire_event_timers()
        self._run_clock_to(self._clock.now)
        return self._emitted[before:]

    def advance(self, span: Span) -> list[Row]:
        """Moves the clock on. Each timer and tick on the way is called at its own time."""
        if span_micros(span) < 0:
            raise ValueError("the clock cannot go back")
        before = len(self._emitted)
        self._run_clock_to(self._clock.now + span_micros(span))
        return self._emitted[before:]

    def advance_watermark(self, to: datetime) -> list[Row]:
        """Moves event time on, and fires the event timers up to there. Rows do not move it."""
        if self._time is None:
            raise ValueError("no event time comes to this bolt: give the harness `time`")
        if self._clock.watermark is not None and to_micros(to) < self._clock.watermark:
            raise ValueError("the watermark cannot go back")
        before = len(self._emitted)
        self._clock = self._clock._replace(watermark=to_micros(to))
        self._fire_event_timers()
        return self._emitted[before:]

    def finish(self) -> list[Row]:
        """Ends the input, which fires all event timers and then calls the bolt's `finish`."""
        before = len(self._emitted)
        if self._time is not None:
            self.advance_watermark(from_micros(_END_OF_TIME))
        self._call("finish")
        return self._emitted[before:]

    def crash(self) -> None:
        """Drops the instance without `close`, and opens a new one. State and timers stay."""
        if self._runner.loop is not None:
            self._runner.loop.close()
        self._open(type(self._runner.instance))

    def update(self, bolt: type[Bolt]) -> None:
        """Goes on with a new version of the class, and migrates the state to it."""
        self.close()
        self._open(bolt)

    def close(self) -> None:
        self._runner.close()

    def output(self, stream: str = "default") -> list[Row]:
        """All that the bolt has emitted on a stream."""
        return on_stream(self._emitted, stream, self._context.outputs)

    def state(self, *key: object) -> dict[str, Any]:
        """What is stored for the key with these values, by the name of each state that has any."""
        if len(key) != len(self._by):
            raise ValueError(f"a key has one value for each field of {list(self._by)}")
        stored = self._store.read([Key(plain(key))], self._clock.now)
        return {
            name: thaw_state(stored[name][0], state._usual, state.make)
            for name, state in self._runner.states.items()
            if stored[name][0] is not ABSENT
        }

    def _open(self, bolt: type[Bolt]) -> None:
        runner = BoltRunner(bolt, self._context, self._args)
        self._store.adopt(runner.states)
        self._runner = runner
        runner.open()
        usual = span_micros(float(self._context.config.get(_TICK_SECS, 1)))
        self._ticks: Iterator[int] = iter(())
        if defines(bolt, "tick"):
            every = runner.tick_micros() or usual
            self._ticks = itertools.count(self._clock.now + every, every)
        self._next_tick = next(self._ticks, None)

    def _key_of(self, row: Row) -> Key:
        return Key([row[field] for field in self._by])

    def _times_of(self, rows: Sequence[Row]) -> list[int]:
        return [] if self._time is None else [_event_micros(row[self._time]) for row in rows]

    def _page(self, keys: Sequence[Key]) -> Page:
        return Page([key.values for key in keys], self._store.read(keys, self._clock.now))

    def _process_in_batches(self, rows: Sequence[Row]) -> None:
        limit = _MAX_BATCH
        while rows:
            batch = rows[:limit]
            slot_of: dict[Key, int] = {}
            slots = [slot_of.setdefault(self._key_of(row), len(slot_of)) for row in batch]
            keys = list(slot_of)
            stored = self._page(keys).stored
            reply = self._runner.process(self._clock, batch, slots, stored, self._times_of(batch))
            done = self._carry_out_rows(reply, batch, keys)
            # A batch that has failed as a whole comes again in halves.
            limit = min(limit * 2, _MAX_BATCH) if done else max(len(batch) // 2, 1)
            rows = rows[done:]

    def _process_side_by_side(self, rows: Sequence[Row]) -> None:
        has_key = bool(self._by or self._runner.states)
        lanes: dict[object, list[Row]] = {}
        for index, row in enumerate(rows):
            lanes.setdefault(self._key_of(row) if has_key else index, []).append(row)

        async def run_lane(lane: list[Row], room: asyncio.Semaphore) -> None:
            for row in lane:
                keys = [self._key_of(row)]
                async with room:
                    stored = self._page(keys).stored
                    times = self._times_of([row])
                    call = self._runner.process_async(self._clock, row, stored, times)
                    self._carry_out_rows(await asyncio.create_task(call), [row], keys)

        async def run_all() -> list[BaseException | None]:
            room = asyncio.Semaphore(max(self._runner.instance.concurrency, 1))
            calls = [run_lane(lane, room) for lane in lanes.values()]
            return await asyncio.gather(*calls, return_exceptions=True)

        assert self._runner.loop is not None
        for error in self._runner.loop.run_until_complete(run_all()):
            if error is not None:
                raise error

    def _carry_out_rows(self, reply: Reply, rows: Sequence[Row], keys: Sequence[Key]) -> int:
        """Returns how many rows are done, or raises the error of the one after those."""
        self._store.write(keys, reply.changes, self._clock.now)
        done = 0
        for effect in reply.effects:
            if effect is None:
                done += 1
            elif isinstance(effect, list) and effect[0] == REJECT:
                self.rejected.append(Rejected(rows[done]._asdict(), effect[1]))
            else:
                self._apply(effect, self._key_of(rows[done]) if done < len(rows) else None)
        if reply.failure is not None:
            raise reply.failure.error
        return done

    def _carry_out_call(self, reply: Reply, keys: Sequence[Key]) -> None:
        if reply.failure is not None:
            raise reply.failure.error
        self._store.write(keys, reply.changes, self._clock.now)
        key = keys[0] if keys else None
        for effect in reply.effects:
            if isinstance(effect, int):
                key = keys[effect]
            else:
                self._apply(effect, key)

    def _apply(self, effect: Any, key: Key | None) -> None:
        if isinstance(effect, list) and effect[0] in (SET_TIMER, CANCEL_TIMER):
            assert key is not None
            change, at, is_event_time = effect
            timers = self._event_timers if is_event_time else self._clock_timers
            (timers.set if change == SET_TIMER else timers.cancel)(at, key)
        else:
            self._emitted.append(emitted_row(self._context, effect))

    def _run_clock_to(self, end: int) -> None:
        while self._next_tick is not None and self._next_tick <= end:
            self._fire_timers(self._next_tick, is_event_time=False)
            self._clock = self._clock._replace(now=self._next_tick)
            self._next_tick = next(self._ticks)
            self._call("tick")
        self._fire_timers(end, is_event_time=False)
        self._clock = self._clock._replace(now=end)

    def _fire_event_timers(self) -> None:
        if self._clock.watermark is not None:
            self._fire_timers(self._clock.watermark, is_event_time=True)

    def _fire_timers(self, until: int, *, is_event_time: bool) -> None:
        timers = self._event_timers if is_event_time else self._clock_timers
        for _ in range(_MAX_TIMERS):
            first = timers.first()
            if first is None or first[0] > until:
                return
            at, key = first
            if not is_event_time:
                self._clock = self._clock._replace(now=max(self._clock.now, at))
            reply = self._runner.fire(self._clock, self._page([key]), at, is_event_time)
            if reply.failure is None or reply.failure.kind == "reject":
                timers.cancel(at, key)
            if reply.failure is not None and reply.failure.kind == "reject":
                self.rejected.append(Rejected(key.values, reply.failure.text))
            else:
                self._carry_out_call(reply, [key])
        raise RuntimeError(f"{_MAX_TIMERS} timers have fired, and more are due")

    def _call(self, hook: Literal["tick", "finish"]) -> None:
        keeps = self._runner.states or self._runner.declared["timers"]
        sole_key = [Key([])] if keeps and not self._by else []
        keys = sole_key

        def scan(so_far: Reply, state: str, starts_over: bool) -> Page:
            nonlocal keys
            self._carry_out_call(so_far, keys)
            if not state:
                keys = sole_key
            else:
                keys = self._store.keys(state, self._clock.now) if starts_over else []
            return self._page(keys)

        reply = self._runner.call(hook, self._clock, self._page(keys), scan)
        self._carry_out_call(reply, keys)


def _event_micros(time: object) -> int:
    """Reads a time as the engine does. A count since 1970 tells its unit by its size."""
    if isinstance(time, str):
        time = datetime.fromisoformat(time.replace("Z", "+00:00"))
    if isinstance(time, datetime):
        return to_micros(time)
    if isinstance(time, bool) or not isinstance(time, (int, float)):
        raise TypeError(f"the event time {time!r} is no datetime, RFC 3339 text or number")
    if time >= 10**17:
        return int(time // 1000)
    if time >= 10**14:
        return int(time)
    return round(time * (1_000_000 if 10**8 <= time < 10**11 else 1000))
