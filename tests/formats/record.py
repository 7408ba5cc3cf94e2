"""Records what a release stores and says, as fixtures that every later release must open.

    python3 tests/formats/record.py target/debug tests/formats/RELEASE

The first folder holds `storm-node` and `orders`. A recorded release is never changed.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

SOURCE = Path(__file__).resolve().parent / "source"
TOPOLOGY = SOURCE / "topology.yaml"
# What the topology writes for its input, before any window ends.
LINES = 11


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting until {what}")
        time.sleep(0.05)


def wait_for_output(path: Path) -> None:
    wait_until("all is written", lambda: path.exists() and path.read_text().count("\n") >= LINES)


def pack(archive: Path, folder: Path, names: list[str]) -> None:
    def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(archive, "w:gz") as tar:
        for name in names:
            tar.add(folder / name, name, filter=anonymous)


class Eavesdropper:
    """Stands between workers and their supervisor, and keeps the last line of each kind."""

    def __init__(self, control_file: Path) -> None:
        self.lines: dict[str, dict[str, str]] = {"from-worker": {}, "to-worker": {}}
        self.port = int(control_file.read_text().rsplit(":", 1)[1])
        self.listener = socket.create_server(("127.0.0.1", 0))
        control_file.write_text(f"127.0.0.1:{self.listener.getsockname()[1]}")
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self) -> None:
        while True:
            worker, _ = self.listener.accept()
            node = socket.create_connection(("127.0.0.1", self.port))
            for way in (worker, node, "from-worker"), (node, worker, "to-worker"):
                threading.Thread(target=self.relay, args=way, daemon=True).start()

    def relay(self, source: socket.socket, target: socket.socket, way: str) -> None:
        try:
            for line in source.makefile():
                message = json.loads(line)
                detail = message.get("request") or message.get("answer", {}).get("Ok", {})
                self.lines[way][f"{message['type']} {detail.get('type', '')}"] = line
                target.sendall(line.encode())
            target.shutdown(socket.SHUT_WR)
        except OSError:
            target.close()


def record_run(binary: Path, scratch: Path, out: Path) -> None:
    # With a variable to set, the command hands over to a new process, as it does to a program.
    flags = ["--data-dir", "run", "-c", 'topology.environment={"A": "b"}']
    run = subprocess.Popen([binary, "run", TOPOLOGY, *flags], cwd=scratch)
    try:
        wait_for_output(scratch / "out.jsonl")
        process = Path("/proc", str(run.pid))
        handed = (process / "environ").read_text().split("STORM_RUN=/dev/")[1].split("\0")[0]
        said = (process / handed).read_text().replace(str(scratch), "$SANDBOX")
        (out / "run.json").write_text(said.replace(str(SOURCE), "$SANDBOX") + "\n")
    finally:
        run.send_signal(signal.SIGINT)
        run.wait()
    pack(out / "checkpoint.tar.gz", scratch / "run", ["checkpoints"])


def record_cluster(binary: Path, scratch: Path, out: Path) -> None:
    data = scratch / "node"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def cli(*args: str | Path) -> str:
        return subprocess.check_output([binary, *args, "--cluster", address], text=True)

    def is_committed() -> bool:
        page = json.loads(cli("status", "kept", "--json"))
        return sum(spout["acked"] for spout in page["spouts"]) == 6

    node = subprocess.Popen([binary, "--listen", address, "--data-dir", data, "--label", "a=b"])
    try:
        cli("nodes")
        heard = Eavesdropper(data / "workers/control")
        cli("submit", TOPOLOGY)
        wait_for_output(data / "output/kept/out.jsonl")
        wait_until("a checkpoint has it all", is_committed)
        cli("set_log_level", "kept", "-l", "count=DEBUG")
        cli("deactivate", "kept")
        # The new worker fetches the checkpoint.
        cli("rebalance", "kept", "-w", "0", "-e", "count=3", "--block")
        wait_until("a worker restores", lambda: "ask fetch" in heard.lines["from-worker"])
        launch = next(data.glob("workers/*/launch.json")).read_text()
        cli("backup", out / "backup.tar")
        tapped = scratch / "tapped.yaml"
        tapped.write_text("name: tapped\nspouts: [{ id: n, kind: generator, with: { rate: 9 } }]")
        cli("submit", tapped, "-c", "topology.checkpoint.interval.ms=3600000")
        cli("tap", "tapped", "n", "-n", "1")
        cli("kill", "tapped", "-w", "0", "--block")
    finally:
        node.send_signal(signal.SIGINT)
        node.wait()
    names = ["format", "raft", "blobs", "checkpoints", "workers/ports.json"]
    pack(out / "data-folder.tar.gz", data, names)
    (out / "launch.json").write_text(launch.replace(str(data), "$SANDBOX") + "\n")
    for way, lines in heard.lines.items():
        (out / f"{way}.jsonl").write_text("".join(lines.values()).replace(str(data), "$SANDBOX"))


def main() -> None:
    built, out = (Path(argument).resolve() for argument in sys.argv[1:])
    out.mkdir()
    shutil.copytree(SOURCE, out / "source")
    with tempfile.TemporaryDirectory() as scratch:
        record_run(built / "storm-node", Path(scratch), out)
        record_cluster(built / "storm-node", Path(scratch), out)
    describe = {**os.environ, "STORM_DESCRIBE": str(out / "description.json")}
    subprocess.run([built / "orders"], env=describe, check=True)


if __name__ == "__main__":
    main()
