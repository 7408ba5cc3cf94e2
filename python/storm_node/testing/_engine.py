"""Starts, watches and kills `storm-node` for a test."""

import json
import os
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

BINARY_ENV = "STORM_NODE_BINARY"

_POLL_SECONDS = 0.005
_LOG_SHOWN_CHARS = 6000


class EngineError(Exception):
    """The engine has refused the topology, has failed, or has not done a thing in time."""


class Engine:
    """The `storm-node` program, of which at most one `run` is under way."""

    def __init__(self, folder: Path, flags: Sequence[str], env: Mapping[str, str]) -> None:
        self._folder = folder
        self._flags = flags
        self._log = folder / "engine.log"
        self._log.touch()
        self._process: subprocess.Popen[bytes] | None = None
        self._binary = _find_binary()
        # Children must import what this test can, with this test's interpreter.
        self._env = {
            **os.environ,
            "STORM_NODE_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(_own_import_path()),
            **env,
        }

    def validate(self, topology: Path) -> dict[str, Any]:
        """Gives the verdict on a valid topology."""
        command = [self._binary, "validate", "--json", str(topology), *self._flags]
        done = subprocess.run(
            command, env=self._env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if not done.stdout:
            raise EngineError(done.stderr.strip())
        verdict: dict[str, Any] = json.loads(done.stdout)
        if not verdict["valid"]:
            errors = [it for it in verdict["problems"] if it["severity"] == "error"]
            raise EngineError("\n".join(map(self._in_words, errors)))
        return verdict

    def _in_words(self, problem: Mapping[str, Any]) -> str:
        file = problem["file"]
        is_users = file is not None and not Path(file).is_relative_to(self._folder)
        place = f"{file}:{problem['line']}: " if is_users else ""
        return f"{place}{problem['cause']}\n  help: {problem['suggestion']}"

    def start(self, topology: Path, data: Path, env: Mapping[str, str]) -> None:
        command = [self._binary, "run", str(topology), "--data-dir", str(data), *self._flags]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env={**self._env, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        assert self._process is not None
        return self._process.poll()

    def wait_until(self, what: str, condition: Callable[[], object], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while True:
            status = self.status()
            if status:
                raise self.failure(f"the engine has ended with status {status}")
            if condition():
                return
            if status is not None:
                raise self.failure(f"the engine has ended before {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"gave up after {timeout} s of waiting until {what}")
            time.sleep(_POLL_SECONDS)

    def copy_at_rest(self, source: Path, target: Path) -> None:
        """Copies a folder as a crash at this instant would leave it."""
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        try:
            if self.status() is None:
                os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            shutil.copytree(source, target)
        finally:
            self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        """The engine's children end by themselves, as they do after any crash."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def failure(self, cause: str) -> EngineError:
        return EngineError(f"{cause}. Its log ends:\n{self.log()[-_LOG_SHOWN_CHARS:]}")


def _find_binary() -> str:
    name = os.environ.get(BINARY_ENV, "storm-node")
    found = shutil.which(name)
    if found is None:
        raise EngineError(f"cannot find `{name}`: put it in PATH, or name it in {BINARY_ENV}")
    return os.path.abspath(found)


def _own_import_path() -> list[str]:
    """The folders of `sys.path` that the interpreter would not find by itself."""
    standard = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    folders = [os.path.abspath(folder) for folder in sys.path]
    return [it for it in folders if os.path.isdir(it) and not it.startswith(standard)]
