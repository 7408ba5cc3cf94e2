"""The class that a spout derives from."""

from collections.abc import Awaitable, Mapping
from enum import Enum
from typing import Any, Final

from ._context import Context
from ._scope import EMIT, REJECT, checked
from ._values import SCALARS, Unfit, plain

TRACK: Final = 4
"""An effect which says that the spout has an id for the next one."""


class Done(Enum):
    """The type of `DONE`."""

    DONE = "done"


DONE: Final = Done.DONE
"""What `Spout.next` returns once its input is used up."""


class Spout:
    """A source of tuples. Define `next`.

    The engine keeps each tuple until it is processed, sends a failed one again, and makes it a
    dead letter once it has used up its retries. A spout that defines `fail` does that itself for
    the tuples to which it gives an id. One that defines `positions` and `rewind` goes back to a
    checkpoint after a crash, which `exactly-once` needs.

    Each task has its own instance, made with the `args` of its `with`. Any hook may be `async`.
    """

    context: Context
    """The task's place in its topology."""

    _effects: list[Any] | None = None
    _ids: list[Any]

    def open(self) -> Awaitable[None] | None:
        """Is called once, before anything else."""
        return None

    def next(self) -> Awaitable[Done | None] | Done | None:
        """Emits the next tuple, or a few, or returns `DONE`.

        After a call that emits nothing, the spout is asked again within 20 ms. Acks and checkpoints
        wait for a call to return, so it should not block for long.
        """
        raise NotImplementedError

    def ack(self, id: Any) -> Awaitable[None] | None:
        """The tuple with this id has been processed, or is stored as a dead letter."""
        return None

    def fail(self, id: Any) -> Awaitable[None] | None:
        """The tuple with this id has failed. Emit it again, here or in `next`, or `reject` it."""
        return None

    def positions(self) -> Mapping[str, Any]:
        """Says where the spout would go on reading, for each part of the input that it reads.

        It is called after each burst of `next`, so it must be quick. A checkpoint holds the latest
        positions before which every tuple has been processed.
        """
        raise NotImplementedError

    def rewind(self, positions: Mapping[str, Any]) -> Awaitable[None] | None:
        """Is called after `open`, with the positions of all the spout's tasks in the checkpoint.

        They are empty at the first start. It is called again if `next` raises after it has
        emitted, since that burst is then dropped.
        """
        raise NotImplementedError

    def committed(self, positions: Mapping[str, Any]) -> Awaitable[None] | None:
        """No rewind will go behind these positions, so the source may drop what is before them."""
        return None

    def close(self) -> Awaitable[None] | None:
        """Is called once, last, unless the process has died."""
        return None

    def emit(self, *values: Any, id: Any = None, stream: str = "default") -> None:
        """Emits a tuple. `id` may be any object, and comes back in `ack` or `fail`."""
        effects = self._effects
        if effects is None:
            raise RuntimeError("a spout can emit only in `next`, `ack` and `fail`")
        effect: Any = values
        if stream != "default":
            effect = [EMIT, str(stream), *checked(self.context, stream, values)]
        elif len(values) != len(self.context.outputs.get(stream, ())) or not (
            values and SCALARS.issuperset(map(type, values))
        ):
            effect = tuple(checked(self.context, stream, values))
        if id is not None:
            self._ids.append(id)
            effects.append(TRACK)
        effects.append(effect)

    def reject(self, record: Any, cause: str, *, id: Any = None) -> None:
        """Sends a bad record to `__errors`, or makes it a dead letter. `id` then comes to `ack`."""
        if self._effects is None:
            raise RuntimeError("a spout can reject only in `next`, `ack` and `fail`")
        try:
            effect = [REJECT, str(cause), plain(record)]
        except Unfit as unfit:
            raise unfit.told_of("record", "reject") from None
        if id is not None:
            self._ids.append(id)
            self._effects.append(TRACK)
        self._effects.append(effect)
