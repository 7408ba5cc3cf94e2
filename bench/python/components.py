"""The Python components that `run.py` measures."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import storm_node as sn


class PassThrough(sn.Bolt):
    def process(self, row: sn.Row) -> None:
        self.emit(row.line)


class Count(sn.Bolt):
    count = sn.State(int)

    def process(self, row: sn.Row) -> None:
        self.count += 1
        self.emit(row.line, self.count)


class Paced(sn.Spout):
    """Emits `count` tuples at `rate`, each with the instant of its emit."""

    def __init__(self, count: int, rate: int) -> None:
        self.count = count
        self.rate = rate
        self.emitted = 0

    def open(self) -> None:
        # The other tasks are given a second to start.
        self.start = time.monotonic() + 1

    def next(self) -> sn.Done | None:
        if self.emitted == self.count:
            return sn.DONE
        if time.monotonic() >= self.start + self.emitted / self.rate:
            self.emit(self.emitted % 100, time.monotonic())
            self.emitted += 1
        return None

    def positions(self) -> Mapping[str, Any]:
        return {"emitted": self.emitted}

    def rewind(self, positions: Mapping[str, Any]) -> None:
        self.emitted = positions.get("emitted", 0)


class TimedCount(sn.Bolt):
    count = sn.State(int)

    def process(self, row: sn.Row) -> None:
        self.count += 1
        self.emit(self.count, row.sent)


class Stopwatch(sn.Bolt):
    """Writes each tuple's count, and the seconds since its emit, to a file."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.laps: list[tuple[int, float]] = []

    def process(self, row: sn.Row) -> None:
        self.laps.append((row["count"], time.monotonic() - row.sent))

    def finish(self) -> None:
        self.path.write_text(json.dumps(self.laps))
