"""A whole topology on the real engine, with stand-ins for its spouts and sinks."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from .._app.declare import App, Stream
from .._app.document import document
from .._app.load import load
from .._row import Row
from ._engine import Engine
from ._output import Rejected, as_record, make_row, names
from ._rig import PROBE, rig
from ._stand_ins import RECORDED, RUN_FOLDER_ENV, append, read

#: How many tuples a feed emits in one call of `next`.
_TUPLES_PER_BURST = 256


class TopologyHarness:
    """Runs a topology with `storm-node run`. Use it in a `with` statement.

    The test sends what the spouts would read, and reads what the sinks would write.

    Args:
        topology: An `App`, or the path of a Python or YAML file.
        real: The spouts and sinks that are to run as they are.
        config: Keys to set, as `-c` does.
        env: More environment variables, as for `sn.env` or for a secret.
        resources: The resources folder, if that is not `resources/` beside the topology's file.
        timeout: How many seconds any one wait may take.
    """

    def __init__(
        self,
        topology: App | str | os.PathLike[str],
        *,
        real: Collection[str | Stream] = (),
        config: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        resources: str | os.PathLike[str] | None = None,
        timeout: float = 30,
    ) -> None:
        self._real = names(real) if isinstance(real, str) else [_id(it) for it in real]
        self._timeout = timeout
        self._temporary = tempfile.TemporaryDirectory(prefix="storm-test-")
        self._folder = Path(self._temporary.name)
        self._data = self._folder / "data"
        self._saved = self._folder / "saved"
        self._file = self._folder / "test.yaml"
        self._starts = 0
        self._rows: list[Row] = []
        self._read_offset = 0

        is_app = isinstance(topology, App)
        source = topology._call.code.co_filename if isinstance(topology, App) else topology
        file = Path(os.path.abspath(source))
        beside = file.parent / "resources"
        folder = Path(os.path.abspath(resources or (beside if beside.is_dir() else file.parent)))
        if is_app or file.suffix == ".py":
            app = topology if isinstance(topology, App) else load(file, folder)
            file = self._folder / "app.yaml"
            _write(file, document(app).plain())
        settings = [f"--set={key}={json.dumps(value)}" for key, value in (config or {}).items()]
        flags = ["--env-filter", "--resources", str(folder), *settings]
        self._engine = Engine(self._folder, flags, env or {})
        self._rig = rig(file, self._engine.validate(file), self._real, self._folder)
        _write(self._file, self._rig.document)
        for feed in self._rig.feeds.values():
            feed.touch()

    def __enter__(self) -> "TopologyHarness":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        """Kills the engine, and prints its log, which pytest shows if the test has failed."""
        self._engine.kill()
        print(self._engine.log(), end="", file=sys.stderr)
        self._temporary.cleanup()

    def send(self, spout: str | Stream, /, *records: object, **fields: object) -> None:
        """Has a spout emit records, each a dict or a dataclass, or one record of these fields."""
        id = _id(spout)
        stream = spout.name if isinstance(spout, Stream) else "default"
        if id not in self._rig.feeds:
            known = [it for it in self._rig.feeds if it != PROBE]
            raise ValueError(f"a test can send to the spouts {known}, and not to {id!r}")
        if self._engine.status() is not None:
            raise self._engine.failure("the engine has ended, and takes no more records")
        wanted = self._rig.components[id]["outputs"][stream]
        tuples = []
        for record in map(as_record, [*records, fields] if fields else records):
            if record.keys() != set(wanted):
                raise ValueError(f"`{id}` emits {wanted}, and the record has {list(record)}")
            tuples.append((stream, [record[field] for field in wanted]))
        for start in range(0, len(tuples), _TUPLES_PER_BURST):
            append(self._rig.feeds[id], tuples[start : start + _TUPLES_PER_BURST])

    def output(self, component: str | Stream, stream: str = "default") -> list[Row]:
        """All that a component has emitted, or that a sink would have written.

        It first waits until all that was sent has been processed. Under `exactly-once`, rows that
        a crash has undone are left out, as they are by a sink that commits in two phases.
        """
        id = _id(component)
        stream = component.name if isinstance(component, Stream) else stream
        sources = {(id, stream)}
        if id == "*":
            sources = {it for it in self._rig.recorded if it[1] == stream}
        elif id in self._rig.sinks and stream == "default":
            sources = self._rig.sinks[id]
        if not sources <= self._rig.recorded:
            known = [it for it in self._rig.components]
            raise ValueError(f"{id!r} has no stream {stream!r} to read. The components are {known}")
        self._settle()
        return [row for row in self._rows if (row._source, row._stream) in sources]

    def rejected(self) -> list[Rejected]:
        """The records that any component has rejected."""
        return [Rejected(row.record, row.cause) for row in self.output("*", "__errors")]

    def checkpoint(self) -> None:
        """Waits for a checkpoint that covers all that was sent. `crash` goes back to it."""
        self._settle()
        shutil.rmtree(self._saved, ignore_errors=True)
        self._engine.copy_at_rest(self._data, self._saved)

    def crash(self) -> None:
        """Kills the engine once it has processed all that was sent, and starts it again.

        It restores the last `checkpoint`, or none, and so does all since then a second time. With
        a `real` spout or sink, which cannot take a commit back, it restores the engine's latest.
        """
        self._settle()
        self._engine.kill()
        if not self._real:
            shutil.rmtree(self._data)
            if self._saved.exists():
                shutil.copytree(self._saved, self._data)
        self._start()

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Waits for what goes by the real clock, such as a timer, or by a `real` spout."""
        self._engine.wait_until("the condition holds", condition, self._timeout)

    def finish(self) -> None:
        """Ends the input, which fires all windows, and waits until the engine has ended."""
        self._settle()
        for feed in self._rig.feeds.values():
            append(feed, None)
        has_ended = lambda: self._engine.status() is not None  # noqa: E731
        self._engine.wait_until("the input is used up", has_ended, self._timeout)

    def log(self) -> str:
        """The engine's log so far, with what the components have printed."""
        return self._engine.log()

    def _start(self) -> None:
        self._starts += 1
        self._run_folder = self._folder / f"run-{self._starts}"
        self._run_folder.mkdir()
        (self._run_folder / RECORDED).touch()
        self._read_offset = 0
        self._engine.start(self._file, self._data, {RUN_FOLDER_ENV: str(self._run_folder)})

    def _settle(self) -> None:
        """Waits until a commit covers all that was sent, and reads what was recorded."""
        if self._engine.status() != 0:
            # Each feed gets a new position, so that it has a commit to report.
            ends = {
                feed.name: append(feed, [("default", [0])] if id == PROBE else [])
                for id, feed in self._rig.feeds.items()
            }

            def is_committed() -> bool:
                reports = {self._run_folder / name: end for name, end in ends.items()}
                return all(it.exists() and int(it.read_text()) >= reports[it] for it in reports)

            self._engine.wait_until("all that was sent is processed", is_committed, self._timeout)
        is_exact = self._rig.document["guarantee"] == "exactly-once"
        while found := read(self._run_folder / RECORDED, self._read_offset):
            entries, self._read_offset = found
            for count, *row in entries:
                if is_exact:
                    del self._rows[count:]
                self._rows.append(make_row(*row))


def _id(component: str | Stream) -> str:
    return component.component if isinstance(component, Stream) else component


def _write(file: Path, topology: Any) -> None:
    """JSON is YAML too, if characters beyond the basic plane are not escaped."""
    file.write_text(json.dumps(topology, indent=1, ensure_ascii=False), encoding="utf-8")
