"""The process that the engine starts in a topology's resources folder.

Its arguments are the cache of installed packages, and a job:

- `serve` answers the requests of one task, or converts stored values for an update.
- `declare CLASS SETUP` writes what a class keeps as JSON, when a topology is loaded.
- `compile FILE RESOURCES ANSWER` reads a topology that is written in Python.
- `install` installs `requirements.txt`, and writes the name of the folder.
"""

import faulthandler
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from . import _install
from ._bolt import Bolt
from ._context import Context
from ._declare import StandIns, declare, defines, load_class, states_of
from ._errors import Failure, explain
from ._row import Row
from ._runner import BoltRunner, Page, Reply, SpoutRunner
from ._scope import Clock, Stored
from ._wire import Pipe

_DECLARE_SECONDS = 120
# A batch makes thousands of tuples that live until its end. Looking for cycles in them is a waste.
_GC_THRESHOLD = 20_000


def main() -> None:
    cache, job, *arguments = sys.argv[1:]
    if job == "compile":
        from ._app import compile

        return compile.main(Path(cache), arguments)
    if job == "install":
        try:
            print(_install.install(Path(cache)))
        except _install.InstallError as error:
            sys.exit(str(error))
        return
    pipe = Pipe()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # The user's folder stays as it is.
    sys.dont_write_bytecode = True
    sys.argv[1:] = []
    faulthandler.enable()
    if job == "declare":
        _declare(pipe, Path(cache), arguments[0], has_setup=arguments[1] == "true")
    else:
        # The engine sends this signal before it kills a child that hangs.
        faulthandler.register(signal.SIGUSR1)
        if _install.REQUIREMENTS.is_file():
            _install.add_to_path(_install.install(Path(cache)))
        sys.path.insert(0, os.getcwd())
        Server(pipe).serve()
    # Threads that the user has left running must not keep the process.
    sys.stdout.flush()
    os._exit(0)


def _declare(pipe: Pipe, cache: Path, path: str, *, has_setup: bool) -> None:
    import json

    faulthandler.dump_traceback_later(_DECLARE_SECONDS, exit=True)
    has_requirements = _install.REQUIREMENTS.is_file()
    packages = _install.find(cache) if has_requirements else None
    if packages is not None:
        _install.add_to_path(packages)
    sys.path.insert(0, os.getcwd())
    lacks_packages = has_requirements and packages is None
    if lacks_packages or has_setup:
        sys.meta_path.append(StandIns(os.getcwd()))
    answer: dict[str, Any]
    try:
        answer = {"declared": declare(load_class(path))}
    except BaseException as error:
        may_need_packages = lacks_packages and not isinstance(error, SyntaxError)
        answer = {"error": explain(error), "may_need_packages": may_need_packages}
    pipe.write(json.dumps(answer).encode())


class Server:
    """Has one method for each request. A request is that method's name and its arguments."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._context = Context(outputs={})
        self._runner: Any = None
        self._timeout = 0.0
        self._tasks: set[object] = set()
        self._states: dict[str, Any] = {}

    def serve(self) -> None:
        while True:
            self._run_loop_until_request()
            name, *arguments = self._pipe.receive()
            getattr(self, name)(*arguments)
            if name == "close":
                return

    def _run_loop_until_request(self) -> None:
        loop = self._runner and self._runner.loop
        if loop:
            loop.add_reader(self._pipe.fileno(), loop.stop)
            loop.run_forever()
            loop.remove_reader(self._pipe.fileno())

    def _send(
        self,
        failure: Failure | None = None,
        *,
        number: int = 0,
        detail: Any = None,
        effects: Sequence[Any] = (),
        stored: tuple[Any, ...] = (),
    ) -> None:
        error = failure and [failure.kind, failure.text]
        metrics = self._context._take_metrics()
        self._pipe.send((number, error, detail, *metrics, tuple(effects)), stored)

    def _reply(self, reply: Reply, *, number: int = 0, detail: Any = None) -> None:
        changes = [reply.changes.get(name, {}) for name in self._runner.states]
        stored = tuple((tuple(it), tuple(it.values())) for it in changes)
        self._send(
            reply.failure, number=number, detail=detail, effects=reply.effects, stored=stored
        )

    def open(self, path: str, args: Any, declared: Any, context: Any, timeout: float) -> None:
        self._context = Context(**context)
        self._timeout = timeout
        try:
            cls = load_class(path)
            if declare(cls) != declared:
                raise TypeError(
                    f"`{path}` declares {declare(cls)} here, and {declared} where it was loaded: "
                    "it must declare the same on every machine"
                )
            if issubclass(cls, Bolt):
                detail = self._open_bolt(BoltRunner(cls, self._context, args))
            else:
                self._runner = SpoutRunner(cls, self._context, args)
                self._runner.open()
                detail = {it: defines(cls, it) for it in ("fail", "committed")}
        except Exception as error:
            return self._send(Failure.of(error))
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        self._send(detail=detail)

    def _open_bolt(self, runner: BoltRunner) -> dict[str, Any]:
        self._runner = runner
        runner.open()
        bolt = runner.instance
        return {
            "tick": defines(type(bolt), "tick"),
            "finish": defines(type(bolt), "finish"),
            "tick_micros": runner.tick_micros(),
            "concurrency": max(int(bolt.concurrency), 1) if runner.is_concurrent else None,
        }

    def close(self) -> None:
        try:
            self._runner.close()
        except Exception as error:
            return self._send(Failure.of(error))
        self._send()

    def _rows(self, values: Sequence[Any], inputs: Sequence[int]) -> list[Row]:
        """Cuts the values into rows. With no `inputs`, every row is from the first."""
        types = self._runner.row_types
        each = iter(values)
        if not inputs:
            return list(map(types[0], zip(*[each] * len(types[0]._fields), strict=True)))
        return [types[index](islice(each, len(types[index]._fields))) for index in inputs]

    def process(
        self,
        clock: Sequence[Any],
        values: Sequence[Any],
        inputs: Sequence[int],
        times: Sequence[int],
        slots: Sequence[int],
        stored: Stored,
    ) -> None:
        rows = self._rows(values, inputs)
        self._reply(self._runner.process(Clock(*clock), rows, slots, stored, times))

    def start(
        self,
        clock: Sequence[Any],
        values: Sequence[Any],
        inputs: Sequence[int],
        times: Sequence[int],
        slots: Sequence[int],
        stored: Stored,
        number: int,
    ) -> None:
        """Starts on one row, and replies under its number once that is done."""
        (row,) = self._rows(values, inputs)

        async def run() -> None:
            call = self._runner.process_async(Clock(*clock), row, stored, times, self._timeout)
            self._reply(await call, number=number)

        task = self._runner.loop.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def timer(
        self, clock: Sequence[Any], keys: Any, stored: Stored, micros: int, event_time: bool
    ) -> None:
        self._reply(self._runner.fire(Clock(*clock), Page(keys, stored), micros, event_time))

    def hook(self, clock: Sequence[Any], keys: Any, stored: Stored, name: str) -> None:
        def scan(so_far: Reply, state: str, starts_over: bool) -> Page:
            self._reply(so_far, detail=[state, starts_over])
            _, keys, stored = self._pipe.receive()
            return Page(keys, stored)

        self._reply(self._runner.call(name, Clock(*clock), Page(keys, stored), scan))

    def migrate(self, path: str, name: str, version: int, value: Any) -> None:
        try:
            self._states = self._states or states_of(load_class(path))
            migrated = self._states[name]._migrated(version, value)
        except Exception as error:
            return self._send(Failure.of(error))
        self._send(stored=(migrated,))

    def rewind(self, positions: Sequence[Any]) -> None:
        try:
            self._runner.rewind(positions)
            start = self._runner.positions()
        except Exception as error:
            return self._send(Failure.of(error))
        self._send(stored=(start,))

    def committed(self, positions: Any) -> None:
        try:
            self._runner.committed(positions)
        except Exception as error:
            return self._send(Failure.of(error))
        self._send()

    def turn(self, acked: Sequence[int], failed: Sequence[int], allowance: int) -> None:
        turn = self._runner.turn(acked, failed, allowance)
        self._send(turn.failure, detail=turn.status, effects=turn.effects, stored=(turn.positions,))
