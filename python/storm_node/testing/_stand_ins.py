"""The components that join a topology under test, and the files through which a test meets them."""

import os
import pickle
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._bolt import Batch, Bolt
from .._spout import DONE, Done, Spout
from .._state import State

#: Names a new folder for each start of the engine, which a child of the last cannot write to.
RUN_FOLDER_ENV = "STORM_NODE_TEST_FOLDER"
RECORDED = "recorded"

_LENGTH = struct.Struct("<Q")


def append(path: Path, item: object) -> int:
    """Adds an item to a file in the test's private folder, and gives the file's new length."""
    data = pickle.dumps(item)
    with path.open("ab") as file:
        file.write(_LENGTH.pack(len(data)) + data)
        return file.tell()


def read(path: Path, offset: int) -> tuple[Any, int] | None:
    """The item at an offset, and the offset of the next. None if it is not yet whole."""
    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(_LENGTH.size)
        if len(header) < _LENGTH.size:
            return None
        (length,) = _LENGTH.unpack(header)
        data = file.read(length)
        return (pickle.loads(data), file.tell()) if len(data) == length else None


class Feed(Spout):
    """Emits what a test appends to a file: lists of streams with values, and None for the end."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.offset = 0

    def next(self) -> Done | None:
        found = read(self.path, self.offset)
        if found is None:
            return None
        tuples, after = found
        if tuples is None:
            return DONE
        for stream, values in tuples:
            self.emit(*values, stream=stream)
        self.offset = after
        return None

    def positions(self) -> Mapping[str, Any]:
        return {"offset": self.offset}

    def rewind(self, positions: Mapping[str, Any]) -> None:
        self.offset = positions.get("offset", 0)

    def committed(self, positions: Mapping[str, Any]) -> None:
        report = Path(os.environ[RUN_FOLDER_ENV], self.path.name)
        draft = report.with_suffix(".new")
        draft.write_text(str(positions["offset"]))
        draft.replace(report)


class Recorder(Bolt):
    """Writes down each row with the count of those before it.

    The count is state, so it goes back in a rollback, and thereby tells which rows were undone.
    """

    count = State(int)

    def process_batch(self, rows: Batch) -> None:
        entries = []
        for row in rows:
            entries.append((self.count, row._source, row._stream, row._fields, tuple(row)))
            self.count += 1
        append(Path(os.environ[RUN_FOLDER_ENV], RECORDED), entries)
