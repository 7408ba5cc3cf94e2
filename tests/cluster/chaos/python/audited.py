"""The exactly-once workload of the chaos tests, with a spout, totals and windows in Python.

It commits what `tests/fixture/exact.rs` does. `CHAOS_VERSION` picks the shape, for updates.
"""

import asyncio
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import storm_node as sn

PARTITIONS = 2
FIELDS = ["record", "key", "amount", "at"]
BURST = 40
PACE_SECONDS = 0.1
#: How far a partition runs past its last commit, so that a test can name a limit that is ahead.
MAX_AHEAD = 2000
SIZE = timedelta(seconds=2)
SLIDE = timedelta(seconds=1)


class Records(sn.Spout):
    """Reads the even and the odd records of a source that ends at the number in `limit`."""

    def open(self) -> None:
        self.folder = Path(os.environ["CHAOS_FOLDER"])
        self.due = 0.0

    def rewind(self, positions: Mapping[str, Any]) -> None:
        own = range(self.context.task_index, PARTITIONS, self.context.task_count)
        self.next_of: dict[str, int] = {str(it): positions.get(str(it), it) for it in own}
        self.committed_to = min(self.next_of.values())

    def next(self) -> sn.Done | None:
        limit = self.limit()
        if limit is None and time.monotonic() < self.due:
            return None
        self.due = time.monotonic() + PACE_SECONDS
        for _ in range(BURST * len(self.next_of)):
            # A task has one watermark, so it emits its partitions' records in one order.
            partition, record = min(self.next_of.items(), key=lambda it: it[1])
            if record >= (limit or self.committed_to + MAX_AHEAD):
                return None if limit is None else sn.DONE
            key = f"cold-{record % 170}" if record % 10 == 0 else "hot"
            self.emit(record, key, Decimal(f"{record % 7}.{record % 100:02}"), record)
            self.next_of[partition] += PARTITIONS
        return None

    def limit(self) -> int | None:
        try:
            return int((self.folder / "limit").read_text())
        except (FileNotFoundError, ValueError):
            return None

    def positions(self) -> Mapping[str, Any]:
        return self.next_of

    def committed(self, positions: Mapping[str, Any]) -> None:
        self.committed_to = min(positions.values())
        for partition, record in positions.items():
            draft = self.folder / f".position-{partition}-{os.getpid()}"
            draft.write_text(str(record))
            draft.replace(self.folder / f"position-{partition}")


class Relay(sn.Bolt):
    async def process(self, row: sn.Row) -> None:
        await asyncio.sleep(row.record % 3 / 1000)
        self.emit(*row)


class Count(sn.Bolt):
    count = sn.State(int)

    def process_batch(self, rows: sn.Batch) -> None:
        for row in rows:
            self.count += 1
            self.emit(row.key, self.count)


@dataclass
class Sum:
    records: int = 0
    amount: Decimal = Decimal(0)


class Window(sn.Bolt):
    by_end = sn.State(dict[datetime, Sum])

    def process(self, row: sn.Row) -> None:
        second = self.event_time.replace(microsecond=0)
        if self.watermark is not None and second + SLIDE <= self.watermark:
            self.emit(row.record, stream="late")
            return
        for end in (second + SLIDE, second + SIZE):
            window = self.by_end.setdefault(end, Sum())
            window.records += 1
            window.amount += row.amount
            self.set_timer(end, event_time=True)

    def on_timer(self, timer: sn.Timer) -> None:
        window = self.by_end.pop(timer.at)
        self.emit(self.key, timer.at - SIZE, timer.at, window.records, window.amount)


odd = int(os.environ.get("CHAOS_VERSION", 0)) % 2
folder = sn.env("TEST_SANDBOX")
app = sn.App(
    "audited",
    guarantee="exactly-once",
    config={
        "topology.workers": 3,
        "topology.checkpoint.interval.ms": 300,
        "topology.environment": {"CHAOS_FOLDER": folder},
    },
)
source = app.spout(
    "records",
    Records,
    parallelism=2 - odd,
    outputs=FIELDS,
    event_time={"field": "at", "lateness": 0},
)
if odd:
    source = source.bolt("relay", Relay, parallelism=2, outputs=FIELDS)
totals = source.bolt("count", Count, by="key", parallelism=2 + odd, outputs=["key", "count"])
windows = source.bolt(
    "window",
    Window,
    by="key",
    time="at",
    parallelism=2,
    outputs={
        "default": ["key", "window_start", "window_end", "records", "sum"],
        "late": ["record"],
    },
)
source.bolt("copies", "file", path=f"{folder}/copies", roll={"age": 0}, parallelism=2)
totals.bolt("totals", "file", path=f"{folder}/totals", roll={"age": 0})
windows.bolt("windows", "file", path=f"{folder}/windows", roll={"age": 0})
windows.stream("late").bolt("late", "file", path=f"{folder}/late", roll={"age": 0})
