"""The spouts and bolts of the tests beside this file."""

import asyncio
import os
import signal
import threading
import time
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

import storm_node as sn

KEYS = 5


def first_time(name):
    """Whether this is the first call with this name, in any process of the test."""
    try:
        os.mkdir(os.path.join(os.environ["TEST_SANDBOX"], f"once-{name}"))
    except FileExistsError:
        return False
    return True


class Numbers(sn.Spout):
    """Emits `n` from 0 on, its key, and a time that is `n` seconds after the first."""

    def __init__(self, end=None, pause=0, dies_at=None):
        self.end = end
        self.pause = pause
        self.dies_at = dies_at

    def rewind(self, positions):
        self.n = positions.get("n", 0)

    def positions(self):
        return {"n": self.n}

    def next(self):
        if self.n == self.end:
            return sn.DONE
        if self.n == self.dies_at and first_time("spout"):
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.pause)
        at = datetime(2026, 3, 25, tzinfo=timezone.utc) + timedelta(seconds=self.n)
        self.emit(self.n, self.n % KEYS, at)
        self.n += 1


class Faulty(sn.Bolt):
    """Keeps each key's numbers. Some rows change state and emit before they go wrong."""

    count = sn.State(int)
    seen = sn.State(list)

    def process(self, row):
        self.count += 1
        self.seen.append(row.n)
        self.emit(row.n, self.count == len(self.seen))
        if row.n == 10:
            raise sn.Reject("ten is bad")
        if row.n == 20 and first_time("outage"):
            raise sn.Outage("the service is down")
        if row.n == 30 and first_time("crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        if row.n == 40 and first_time("hang"):
            threading.Event().wait()
        if row.n == 50:
            self.emit(row.n // 0, True)
        if row.n == 60:
            self.seen.append({"lock": threading.Lock()})
        if row.n == 70:
            self.emit(row.n, datetime(2026, 1, 1))
        if row.n == 80:
            print("eighty is fine")
        if row.n == 90:
            os._exit(3)

    def finish(self):
        for key in self.keys("seen"):
            self.emit(key, self.count, self.seen, stream="totals")


class AsyncFaulty(Faulty):
    concurrency = 3
    running = 0

    async def process(self, row):
        self.running += 1
        self.context.set_metric("running", self.running)
        count = self.count
        await asyncio.sleep(0.001 * (row.n % 3))
        self.running -= 1
        assert self.running < self.concurrency and count == self.count
        if row.n != 40:
            super().process(row)
        else:
            self.count += 1
            self.seen.append(row.n)
            self.emit(row.n, True)


class BatchFaulty(sn.Bolt):
    count = sn.State(int)
    seen = sn.State(list)
    finish = Faulty.finish

    def process_batch(self, rows):
        for row in rows:
            Faulty.process(self, row)
        self.emit(len(rows), stream="sizes")


class Large(sn.Bolt):
    """Has one value that is too large to copy for each row."""

    seen = sn.State(dict)

    def process(self, row):
        self.seen[str(row.n)] = object() if row.n == 1500 else row.n
        if row.n == 1000:
            raise sn.Reject("a thousand is bad")

    def finish(self):
        self.emit(len(self.seen), sum(self.seen.values()))


class Together(sn.Bolt):
    """Its rows end only once three run at once."""

    concurrency = 3

    def open(self):
        self.running = 0
        self.full = asyncio.Event()

    async def process(self, row):
        self.running += 1
        if self.running == 3:
            self.full.set()
        await self.full.wait()
        self.emit(row.n, self.running <= 3)
        self.running -= 1


class Colour(Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Visit:
    at: datetime
    tags: set = field(default_factory=set)


AT = datetime(2026, 3, 25, 1, 2, 3, 456789, tzinfo=timezone.utc)
VALUES = [
    *(None, True, 0, -(2**31) - 1, 2**63 - 1, 1.5, float("inf"), "", "é\0😀", b"", b"\xff" * 300),
    *(Decimal("1.50"), Decimal("0.00000001"), Decimal("-1E+400"), AT),
    datetime(1, 1, 1, tzinfo=timezone.utc),
    datetime(9999, 12, 31, 23, 59, 59, 999999, tzinfo=timezone.utc),
    [1, [Decimal("2.0"), {"a": AT, "b": b"x"}], list(range(2500))],
    {"$set": 1},
]
OBJECTS = [
    *(2**70, (1, "a"), {1, 2}, frozenset({"a"}), {1: "a", (2, 3): "b"}, Colour.RED, Point(1, 2)),
    *(Visit(AT, {"x"}), deque([1], maxlen=3), Counter(a=2), defaultdict(list, a=[1])),
    *(OrderedDict(b=1, a=2), timedelta(seconds=1.5), date(2026, 3, 25), bytearray(b"x")),
]


class Values(sn.Spout):
    def next(self):
        for index, value in enumerate(VALUES):
            self.emit(index, value)
        return sn.DONE


class Echo(sn.Bolt):
    def process(self, row):
        self.emit(*row)


class AsyncEcho(sn.Bolt):
    async def process(self, row):
        self.emit(*row)


class BatchEcho(sn.Bolt):
    def process_batch(self, rows):
        for row in rows[:]:
            self.emit(*row)


class Returns(sn.Bolt):
    def process(self, row):
        return row


class LateState(Echo):
    def open(self):
        self.total = sn.State(int)


class Sources(sn.Bolt):
    def process(self, row):
        self.emit(row._source, row._asdict().keys() == {"n"})


class SameValues(sn.Bolt):
    def process(self, row):
        self.emit(row["index"], repr(row.value) == repr(VALUES[row[0]]))


class Keep(sn.Bolt):
    """Stores everything in one run, and compares it in the next."""

    anything = sn.State(list)
    visit = sn.State(lambda: Visit(AT))
    recent = sn.State(lambda: deque(maxlen=2))
    brief = sn.State(int, expire_after="1ms")

    def process(self, row):
        if row.n == 0:
            self.anything = VALUES + OBJECTS
            self.visit.tags.add("x")
            self.recent.extend([1, 2])
            self.brief = 1
            return
        self.recent.append(3)
        stored = [*self.anything, self.visit, self.recent, self.brief]
        wanted = [*VALUES, *OBJECTS, Visit(AT, {"x"}), deque([2, 3], maxlen=2), 0]
        self.emit([repr(a) for a, b in zip(stored, wanted, strict=True) if repr(a) != repr(b)])


class Minutes(sn.Bolt):
    """Counts each key's rows by the minute, with timers in event time."""

    counts = sn.State(dict)

    def process(self, row):
        end = self.event_time.replace(second=59, microsecond=999999)
        self.counts[end] = self.counts.get(end, 0) + 1
        self.set_timer(end, event_time=True)
        self.cancel_timer(self.set_timer("1h", event_time=True), event_time=True)

    def on_timer(self, timer):
        assert timer.event_time and self.watermark >= timer.at
        self.emit(self.key, timer.at, self.counts.pop(timer.at))


class Clocked(sn.Bolt):
    """Has one key, a timer by the clock, and a tick."""

    tick_every = "20ms"
    fired = sn.State(int)

    def process(self, row):
        if row.n == 0:
            self.set_timer(0.05)

    async def on_timer(self, timer):
        assert self.now >= timer.at
        self.fired += 1

    def tick(self):
        if self.fired == 1:
            self.fired = 2
            self.emit("ticked after the timer")

    def close(self):
        print("closed", self.context.component)


class Queue(sn.Spout):
    """Does not rewind. The engine replays its tuples."""

    def open(self):
        self.waiting = list(range(20))

    def next(self):
        if not self.waiting:
            return sn.DONE
        n = self.waiting.pop(0)
        self.emit(n, id=("job", n))

    def ack(self, id):
        print("acked", *id, end=";\n")


class OwnReplay(Queue):
    def fail(self, id):
        print("failed", *id, end=";\n")
        self.waiting.append(id[1])


class FailsOnce(sn.Bolt):
    def process(self, row):
        if row.n == 7 and first_time("seven"):
            raise OSError("not yet")
        self.emit(row.n)


class Stumbles(Numbers):
    def next(self):
        if self.n == 30 and first_time("stumble"):
            self.emit(self.n, 0, None)
            raise sn.Outage("between an emit and its position")
        return super().next()


class HooksFailOnce(OwnReplay):
    def ack(self, id):
        if id[1] == 7 and first_time("ack"):
            raise sn.Outage("no ack now")
        super().ack(id)

    def fail(self, id):
        if first_time("fail"):
            raise sn.Outage("no fail now")
        super().fail(id)


class Scattered(sn.Bolt):
    """Works on a batch's rows in tasks, and through references that it has kept."""

    total = sn.State(int)
    seen = sn.State(list)
    copy = sn.State(list)
    born = sn.State(date.today)

    async def process_batch(self, rows):
        async def add(index):
            with rows.at(index) as row:
                await asyncio.sleep(0)
                self.total += row.n

        await asyncio.gather(*map(add, range(len(rows))))
        for row, seen in zip(rows[:], [self.seen for _ in rows], strict=True):
            seen.append(row.n)
        for _ in rows:
            assert self.born
            self.copy = self.seen
            self.copy.clear()

    def finish(self):
        for key in self.keys("born"):
            self.emit(key, self.total, sum(self.seen))
            self.total = 0
        if first_time("finish"):
            raise sn.Outage("after the loop")


class Busy(sn.Bolt):
    async def process(self, row):
        if row.n == 0:
            self.set_timer(0.1)
        await asyncio.sleep(0.03)

    def on_timer(self, timer):
        self.emit("fired")
