"""The keyed count in Bytewax. `flow(style, path, batch)` is what `python -m bytewax.run` is given.

`stateful_map` is the operator that Bytewax's guide teaches. `stateful_batch` is its lowest one,
here behind a source that makes the keys itself, which leaves the least Python to run for a record.
"""

import itertools
import json
from collections.abc import Iterable
from typing import Any

import bytewax.operators as op
from bytewax.dataflow import Dataflow
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition


class KeyedLines(StatefulSourcePartition):
    def __init__(self, path: str, batch: int, position: int | None) -> None:
        self.file = open(path, "rb")
        self.file.seek(position or 0)
        self.batch = batch

    def next_batch(self) -> list[tuple[str, None]]:
        lines = b"".join(itertools.islice(self.file, self.batch)).decode().splitlines()
        if not lines:
            raise StopIteration
        return [(line, None) for line in lines]

    def snapshot(self) -> int:
        return self.file.tell()


class Source(FixedPartitionedSource):
    def __init__(self, path: str, batch: int) -> None:
        self.path = path
        self.batch = batch

    def list_parts(self) -> list[str]:
        return ["all"]

    def build_part(self, step: str, part: str, position: int | None) -> KeyedLines:
        return KeyedLines(self.path, self.batch, position)


class Count(op.StatefulBatchLogic):
    def __init__(self, count: int | None) -> None:
        self.count = count or 0

    def on_batch(self, values: list[None]) -> tuple[Iterable[int], bool]:
        first = self.count + 1
        self.count += len(values)
        return range(first, self.count + 1), False

    def snapshot(self) -> int:
        return self.count


def add_one(count: int | None, _: None) -> tuple[int, int]:
    count = (count or 0) + 1
    return count, count


class Totals(StatelessSinkPartition):
    def __init__(self) -> None:
        self.rows = 0
        self.sum = 0

    def write_batch(self, items: list[tuple[str, int]]) -> None:
        self.rows += len(items)
        self.sum += sum([count for _, count in items])

    def close(self) -> None:
        print(json.dumps({"rows": self.rows, "sum": self.sum}), flush=True)


class Sink(DynamicSink):
    def build(self, step: str, worker: int, workers: int) -> Totals:
        return Totals()


def flow(style: str, path: str, batch: int) -> Any:
    dataflow = Dataflow("count")
    keys = op.input("keys", dataflow, Source(path, batch))
    if style == "stateful_map":
        counts = op.stateful_map("count", keys, add_one)
    else:
        counts = op.stateful_batch("count", keys, Count)
    op.output("totals", counts, Sink())
    return dataflow
