import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import pytest

# A new folder among the package's sources would have cargo build the binary again.
sys.dont_write_bytecode = True
# With no binary named, the tests use the debug build.
_BUILT = Path(__file__).parents[2] / "target/debug/storm-node"
os.environ.setdefault("STORM_NODE_BINARY", str(_BUILT))


class Project:
    """A folder with a user's files, in which `storm-node` is run."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def write(self, name: str, text: str) -> Path:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def cli(self, *args: str, **env: str) -> subprocess.CompletedProcess[str]:
        binary = shutil.which(os.environ["STORM_NODE_BINARY"])
        assert binary, "build storm-node, or name it in STORM_NODE_BINARY"
        # The package must come from the binary.
        inherited = {name: it for name, it in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.run(
            [binary, *args],
            cwd=self.root,
            env={**inherited, "STORM_NODE_PYTHON": sys.executable, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=90,
        )

    def verdict(self, *args: str, **env: str) -> Any:
        done = self.cli("validate", "--json", *args, **env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def run(self, *args: str, **env: str) -> list[Any]:
        """The records that a successful `run` prints."""
        done = self.cli("run", *args, **env)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def project(tmp_path: Path) -> Project:
    return Project(tmp_path)
