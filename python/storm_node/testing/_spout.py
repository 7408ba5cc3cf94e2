"""One task of a spout, which a test asks for tuples and tells of their fate."""

from collections.abc import Mapping
from typing import Any, Generic, TypeVar, cast

from .._app.declare import Outputs
from .._context import Context
from .._declare import defines
from .._row import Row
from .._runner import SpoutRunner, Turn
from .._scope import REJECT
from .._spout import TRACK, Spout
from .._values import thaw
from ._output import Rejected, emitted_row, streams_of

S = TypeVar("S", bound=Spout)

#: How many tuples `take` asks for if it is given no count, so that an endless spout is an error.
_MAX_TAKEN = 1_000_000


class SpoutHarness(Generic[S]):
    """Runs a spout in this process, through the code that runs it in a worker.

    What the spout raises comes out of the harness's method. The keywords are those of a topology,
    and `task_index` and `task_count` say which of its tasks this is.
    """

    is_done: bool
    """Whether `next` has returned `DONE`."""
    _runner: SpoutRunner
    #: What has been emitted, and `take` has not yet returned.
    _unread: list[Row]

    def __init__(
        self,
        spout: type[S],
        *,
        outputs: Outputs,
        args: Mapping[str, Any] | None = None,
        config: Mapping[str, Any] | None = None,
        task_index: int = 0,
        task_count: int = 1,
    ) -> None:
        self.rejected: list[Rejected] = []
        """The records that the spout has rejected."""
        self._class = spout
        self._args = args or {}
        self._context = Context(
            outputs=streams_of(outputs),
            component=spout.__name__,
            config=config,
            task_index=task_index,
            task_count=task_count,
        )
        #: The stored positions of the last checkpoint: one for each task, or none.
        self._checkpoint: list[Any] = []
        self._open()

    def __enter__(self) -> "SpoutHarness[S]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def instance(self) -> S:
        return cast(S, self._runner.instance)

    @property
    def pending(self) -> list[Any]:
        """The ids of the tuples that are neither acked nor failed."""
        return list(self._runner._pending.values())

    def take(self, count: int | None = None) -> list[Row]:
        """Calls `next` until it has emitted `count` tuples, emits nothing, or returns `DONE`."""
        limit = _MAX_TAKEN if count is None else count
        while len(self._unread) < limit and not self.is_done:
            turn = self._runner.turn((), (), limit - len(self._unread))
            self._apply(turn)
            self.is_done = turn.status == "done"
            if turn.status == "idle":
                break
        if count is None and len(self._unread) >= limit:
            raise RuntimeError(f"the spout goes on after {limit} tuples: give `take` a count")
        rows = self._unread
        self._unread = []
        return rows

    def ack(self, *ids: Any) -> None:
        """Tells the spout that these tuples have been processed."""
        self._apply(self._runner.turn(self._numbers(ids), (), 0))

    def fail(self, *ids: Any) -> None:
        """Fails these tuples. If the spout has no `fail`, the next `take` gives them again."""
        numbers = self._numbers(ids)
        if defines(self._class, "fail"):
            self._apply(self._runner.turn((), numbers, 0))
            self.is_done = False
        else:
            self._unread += [self._tracked[number] for number in numbers]

    def checkpoint(self) -> Mapping[str, Any]:
        """Commits a checkpoint that covers all that was taken, and gives its positions."""
        if not self._runner.declared["rewinds"]:
            raise TypeError(f"`{self._class.__name__}` has no `positions` and `rewind`")
        turn = self._runner.turn((), (), 0)
        self._checkpoint = [turn.positions]
        self._runner.committed(turn.positions)
        return cast(Mapping[str, Any], thaw(turn.positions))

    def crash(self) -> None:
        """Drops the instance without `close`, and opens a new one at the last checkpoint."""
        if self._runner.loop is not None:
            self._runner.loop.close()
        self._open()

    def close(self) -> None:
        self._runner.close()

    def _open(self) -> None:
        self.is_done = False
        self._unread = []
        #: The tuples that have ids, by the numbers that the runner gives them.
        self._tracked: dict[int, Row] = {}
        self._tracked_count = 0
        self._runner = SpoutRunner(self._class, self._context, self._args)
        self._runner.open()
        if self._runner.declared["rewinds"]:
            self._runner.rewind(self._checkpoint)

    def _numbers(self, ids: tuple[Any, ...]) -> list[int]:
        pending = dict(self._runner._pending)
        numbers = []
        for id in ids:
            number = next((number for number, it in pending.items() if it == id), None)
            if number is None:
                raise ValueError(f"no pending tuple has the id {id!r}")
            del pending[number]
            numbers.append(number)
        return numbers

    def _apply(self, turn: Turn) -> None:
        number = None
        for effect in turn.effects:
            if effect == TRACK:
                number = self._tracked_count
                self._tracked_count += 1
                continue
            if isinstance(effect, list) and effect[0] == REJECT:
                self.rejected.append(Rejected(record=effect[2], cause=effect[1]))
            else:
                self._unread.append(emitted_row(self._context, effect))
                if number is not None:
                    self._tracked[number] = self._unread[-1]
            number = None
        if turn.failure is not None:
            raise turn.failure.error
