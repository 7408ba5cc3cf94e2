"""The frames between the engine and its child. `runtime/src/python/pickle.rs` is the other end.

A frame is its length in four bytes, and then values in a few opcodes of the pickle format. That is
the standard library's only codec in C for all our types. Nothing is stored in this form, and the
engine runs nothing that it reads.
"""

import fcntl
import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from ._time import from_micros, to_micros

# A pipe of this size takes a whole batch in one write.
_PIPE_BYTES = 256 << 10
# A decimal with more places than this is written with an exponent.
_MAX_PLAIN_PLACES = 400


def _spell(number: Decimal) -> str:
    is_plain = -_MAX_PLAIN_PLACES <= int(number.as_tuple().exponent) <= 0
    return f"{number:f}" if is_plain else str(number)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    Decimal: lambda number: (Decimal, (_spell(number),)),
    datetime: lambda time: (from_micros, (to_micros(time),)),
}


class Pipe:
    """Takes over stdin and stdout, so that `print` goes to the log and `input` reads nothing."""

    def __init__(self) -> None:
        self._requests = open(os.dup(0), "rb", buffering=0)
        self._replies = open(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        for pipe in (self._requests, self._replies):
            with suppress(OSError, AttributeError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._frame = io.BytesIO()
        self._pickler = pickle.Pickler(self._frame, 3)
        # The engine's decoder has no memo, and no value holds itself.
        self._pickler.fast = True
        self._pickler.dispatch_table = _REDUCERS

    def fileno(self) -> int:
        return self._requests.fileno()

    def receive(self) -> Any:
        """Waits for the next request. The process ends when the engine closes the pipe."""
        return pickle.loads(self._read(int.from_bytes(self._read(4), "little")))

    def _read(self, count: int) -> bytes:
        parts = []
        while count:
            part = self._requests.read(count)
            if not part:
                raise SystemExit
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def send(self, message: tuple[Any, ...], stored: tuple[Any, ...]) -> None:
        """Sends a reply, and the values that it has for the engine to store."""
        self._pickler.dump(message)
        self._pickler.dump(stored)
        self.write(self._frame.tell().to_bytes(4, "little") + self._frame.getvalue())
        self._frame.seek(0)
        self._frame.truncate()

    def write(self, data: bytes) -> None:
        self._replies.write(data)
        self._replies.flush()
