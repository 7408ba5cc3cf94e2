"""Runs the manual's commands and examples on the debug build, and checks its links and flags.

    python3 tests/manual/check.py [PAGE]...

Each page runs in a folder of its own with a copy of `examples/`, and with free ports in place of
8080 to 8089. `page.py` says how blocks are marked. pip takes the wheels that `.ci/python` leaves.
"""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import page

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
PATIENCE_SECS = 900


def broken_links(path: Path) -> Iterator[str]:
    for link in page.links(path.read_text()):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or anchor and anchor not in page.anchors(target.read_text()):
            yield f"the link to {link} is broken"


def unknown_flags(path: Path) -> Iterator[str]:
    for words in page.commands(path.read_text()):
        command = [word for word in words[:1] if word[0].islower()]
        asked = [str(BUILT / "debug/storm-node"), *command, "--help"]
        help_page = subprocess.run(asked, capture_output=True, text=True)
        flags = {word.split("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        if help_page.returncode or flags - set(re.findall(r"--?[\w-]+", help_page.stdout)):
            yield f"`storm-node {' '.join(words)}` has an unknown command or flag"


def free_ports() -> list[int]:
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(10)]
        return [probe.getsockname()[1] for probe in probes]


def environment(folder: str, port: int) -> dict[str, str]:
    return {
        "CARGO_HOME": str(Path.home() / ".cargo"),
        "RUSTUP_HOME": str(Path.home() / ".rustup"),
        **{name: value for name, value in os.environ.items() if not name.startswith("STORM_")},
        "HOME": folder,
        "PATH": f"{BUILT / 'debug'}:{os.environ['PATH']}",
        "CLONE": str(ROOT),
        "BUILT": str(BUILT),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(ROOT / "target/python/wheels"),
        "STORM_LISTEN": f"127.0.0.1:{port}",
        "STORM_CLUSTER": f"127.0.0.1:{port}",
        "STORM_DEMO_PORT": str(port),
        "STORM_CONNECT_TIMEOUT": "60",
        "no_proxy": "127.0.0.1,localhost",
    }


def end_group(leader: int) -> None:
    """An interrupt has a node stop its workers."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGINT)
        for _ in range(150):
            time.sleep(0.1)
            os.killpg(leader, 0)
        os.killpg(leader, signal.SIGKILL)


def failed_examples(path: Path) -> Iterator[str]:
    ports = free_ports()
    local = r"(?:127\.0\.0\.1|localhost):808(\d)"
    script = re.sub(
        local, lambda it: f"127.0.0.1:{ports[int(it[1])]}", page.script(path.read_text())
    )
    with tempfile.TemporaryDirectory(prefix="storm-manual-") as folder:
        shutil.copytree(ROOT / "examples", Path(folder, "examples"))
        with Path(folder, ".log").open("a+", errors="replace") as log:
            shell = subprocess.Popen(
                ["timeout", "--foreground", str(PATIENCE_SECS), "bash", "-c", script],
                cwd=folder,
                env=environment(folder, ports[0]),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                status = shell.wait()
                log.seek(0)
                said = log.read()
            finally:
                end_group(shell.pid)
    if status:
        yield f"status {status} at {said.rpartition('==== ')[2][:6000]}"


def problems(path: Path) -> list[str]:
    found = [*broken_links(path), *unknown_flags(path), *failed_examples(path)]
    if re.search(r"\n\n    \S", page.prose(path.read_text())):
        found.append("nothing checks an indented block: put it between fences")
    return [f"{path.relative_to(ROOT)}: {problem}" for problem in found]


def main() -> None:
    manual = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
    paths = [Path(name).resolve() for name in sys.argv[1:]] or manual
    with ThreadPoolExecutor(2) as pool:
        found = [problem for found in pool.map(problems, paths) for problem in found]
    print(*found, f"{len(paths)} pages, {len(found)} problems", sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
