"""Measures Python components beside multilang and Bytewax, and checks every result.

    python3 bench/python/run.py [--binary target/release/storm-node] [--scale 1] [--runs 3]

A rate is the records of a whole run over its time on the clock, with the start and the exit. The
engines take turns, and the median of each is shown. Bytewax is installed in `target/bytewax`.
"""

import argparse
import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
BYTEWAX = "bytewax==0.21.1"
KEYS = 50_000
SENTENCES = 1000
LOW_RATE = 200
#: Records are written, and their expected results are computed, in blocks of this many.
BLOCK = 200_000

Json = dict[str, Any]


@dataclass(frozen=True)
class Input:
    path: Path
    records: int
    #: How often each line occurs.
    counts: Counter[str]


@dataclass(frozen=True)
class Contender:
    name: str
    input: Input
    #: Runs the job to its end, checks its result, and gives the seconds that the engine took.
    run: Callable[[Input], float]


class Bench:
    def __init__(self, binary: Path, folder: Path, scale: float) -> None:
        self.binary = binary
        self.folder = folder
        self.scale = scale
        # Among Bytewax's variables is one that would start its web server.
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("BYTEWAX_", "STORM_"))}
        self.env |= {"STORM_NODE_PYTHON": sys.executable, "PYTHONDONTWRITEBYTECODE": "1"}

    def input(self, choices: Sequence[str], records: int) -> Input:
        """A file of lines that are drawn evenly from `choices`. Long ones repeat a block."""
        wanted = max(int(records * self.scale), 1)
        block = random.Random(1).choices(choices, k=min(wanted, BLOCK))
        repeats = wanted // len(block)
        path = self.folder / f"input-{len(choices)}-{wanted}"
        text = "\n".join(block) + "\n"
        with path.open("w") as file:
            file.writelines([text] * repeats)
        counts = Counter({line: count * repeats for line, count in Counter(block).items()})
        return Input(path, len(block) * repeats, counts)

    def fresh_folder(self) -> Path:
        folder = self.folder / "data"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def timed(self, *commands: Sequence[str | Path], **env: str) -> tuple[float, list[Json]]:
        """Runs commands side by side. Gives the seconds, and the lines of JSON that they print."""
        with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as log:
            began = time.perf_counter()
            running = [
                subprocess.Popen(it, env=self.env | env, cwd=self.folder, stdout=out, stderr=log)
                for it in commands
            ]
            statuses = [process.wait() for process in running]
            seconds = time.perf_counter() - began
            out.seek(0)
            log.seek(0)
            if any(statuses):
                sys.exit(f"{commands[0]} ended with {statuses}:\n{log.read()}")
            return seconds, [json.loads(line) for line in out if line.startswith("{")]

    def ours(self, guarantee: str, spout: Json, bolts: list[Json]) -> tuple[float, list[Json]]:
        """Runs the components in a row, with a checkpoint on disk each second."""
        for before, bolt in zip([spout, *bolts], bolts, strict=False):
            bolt["input"] = before["id"]
        file = self.folder / "topology.yaml"
        topology = {"name": "bench", "guarantee": guarantee, "spouts": [spout], "bolts": bolts}
        file.write_text(json.dumps(topology))
        flags: list[str | Path] = ["--resources", HERE, "--data-dir", self.fresh_folder()]
        return self.timed([self.binary, "run", file, *flags])

    def pass_through(self, kind: str, options: Json, input: Input) -> float:
        seconds, rows = self.ours(
            "at-least-once",
            lines_of(input),
            [
                {"id": "pass", "kind": kind, "with": options, "outputs": ["line"]},
                {"id": "tally", "kind": "count", "with": {"by": ["line"], "every": "1h"}},
                {"id": "out", "kind": "stdout"},
            ],
        )
        check(kind, {row["line"]: row["count"] for row in rows} == input.counts)
        return seconds

    def keyed_count(self, tasks: int, input: Input) -> float:
        options = {"class": "components.Count", "by": ["line"]}
        totals = {"size": "1d", "aggregates": {"rows": "count", "sum": "sum(count)"}}
        count = {"id": "count", "kind": "python", "with": options, "parallelism": tasks}
        seconds, rows = self.ours(
            "exactly-once",
            lines_of(input),
            [
                {**count, "outputs": ["line", "count"]},
                {"id": "totals", "kind": "window", "with": totals},
                {"id": "out", "kind": "stdout"},
            ],
        )
        check_counts("storm-node", rows, input)
        return seconds

    def bytewax(self, style: str, batch: int, processes: int, input: Input) -> float:
        """Recovery is on, with a snapshot each second, which Bytewax needs for exactly-once."""
        python = TARGET / "bytewax/bin/python"
        recovery = self.fresh_folder()
        self.timed([python, "-m", "bytewax.recovery", recovery, str(processes)])
        flow = f"bytewax_count:flow({style!r}, {input.path.name!r}, {batch})"
        command: list[str | Path] = [python, "-m", "bytewax.run", flow]
        command += ["-r", recovery, "-s", "1", "-b", "0"]
        commands = [command]
        if processes > 1:
            addresses = ";".join(f"127.0.0.1:{port}" for port in free_ports(processes))
            commands = [[*command, "-i", str(it), "-a", addresses] for it in range(processes)]
        seconds, rows = self.timed(*commands, PYTHONPATH=str(HERE))
        check_counts("Bytewax", rows, input)
        return seconds

    def latencies(self) -> list[float]:
        """Seconds from a Python spout, through a keyed count, to a third Python process."""
        count = 100 * max(round(20 * self.scale), 1)
        laps = self.folder / "laps.json"
        paced = {"class": "components.Paced", "args": {"count": count, "rate": LOW_RATE}}
        counter = {"class": "components.TimedCount", "by": ["key"]}
        stopwatch = {"class": "components.Stopwatch", "args": {"path": str(laps)}}
        self.ours(
            "exactly-once",
            {"id": "paced", "kind": "python", "with": paced, "outputs": ["key", "sent"]},
            [
                {"id": "count", "kind": "python", "with": counter, "outputs": ["count", "sent"]},
                {"id": "stopwatch", "kind": "python", "with": stopwatch},
            ],
        )
        counts, seconds = zip(*json.loads(laps.read_text()), strict=True)
        check("the paced count", list(counts) == [it // 100 + 1 for it in range(count)])
        return sorted(seconds)


def lines_of(input: Input) -> Json:
    return {"id": "lines", "kind": "file", "with": {"path": str(input.path)}}


def check(engine: str, is_right: bool) -> None:
    if not is_right:
        sys.exit(f"{engine} gave a wrong result")


def check_counts(engine: str, rows: list[Json], input: Input) -> None:
    """The running counts have this sum only if each key's records met in one place, once."""
    due = sum(count * (count + 1) // 2 for count in input.counts.values())
    found = sum(row["rows"] for row in rows), sum(row["sum"] for row in rows)
    check(engine, found == (input.records, due))


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


def install_bytewax() -> None:
    folder = TARGET / "bytewax"
    if not (folder / "bin/python").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", BYTEWAX]
    subprocess.run([folder / "bin/python", *pip], check=True)


def compare(title: str, ours: list[Contender], peers: list[Contender], runs: int) -> None:
    rates: dict[str, list[float]] = {it.name: [] for it in ours + peers}
    for _ in range(runs):
        for it in ours + peers:
            rates[it.name].append(it.input.records / it.run(it.input) / 1e6)
    print(f"\n{title}\n\n| | Records | M/s | Range |\n|---|---|---|---|")
    medians = {name: statistics.median(of_runs) for name, of_runs in rates.items()}
    for it in ours + peers:
        spread = f"{min(rates[it.name]):.3f} to {max(rates[it.name]):.3f}"
        print(f"| {it.name} | {it.input.records:,} | {medians[it.name]:.3f} | {spread} |")
    best, best_peer = (max(medians[it.name] for it in side) for side in (ours, peers))
    print(
        f"\nThe best of `kind: python` is {best / best_peer:.1f} times the best other.", flush=True
    )


def measure_pass_through(bench: Bench, runs: int) -> None:
    lines = [
        f"sentence {number} has ten words, and is about this long" for number in range(SENTENCES)
    ]
    python = partial(bench.pass_through, "python", {"class": "components.PassThrough"})
    command = [sys.executable, str(HERE.parent / "pass_through.py"), "bare"]
    multilang = partial(bench.pass_through, "shell", {"command": command})
    compare(
        "A pass-through bolt with one task, acked",
        [Contender("`kind: python`", bench.input(lines, 8_000_000), python)],
        [Contender("multilang, with the barest client", bench.input(lines, 600_000), multilang)],
        runs,
    )


def measure_keyed_count(bench: Bench, runs: int) -> None:
    install_bytewax()
    keys = [f"card-{number}" for number in range(KEYS)]
    long, medium, short = (bench.input(keys, it) for it in (4_000_000, 1_600_000, 600_000))
    ours = [
        Contender("`kind: python`, 1 task", long, partial(bench.keyed_count, 1)),
        Contender("`kind: python`, 2 tasks", long, partial(bench.keyed_count, 2)),
    ]
    settings = [
        ("stateful_map", 1000, 1, short),
        ("stateful_batch", 100_000, 1, medium),
        ("stateful_batch", 100_000, 2, medium),
    ]
    peers = [
        Contender(
            f"Bytewax `{style}`, batches of {batch:,}, processes: {processes}",
            input,
            partial(bench.bytewax, style, batch, processes),
        )
        for style, batch, processes, input in settings
    ]
    compare(f"A running count of {KEYS:,} keys, exactly-once", ours, peers, runs)


def measure_latency(bench: Bench, _runs: int) -> None:
    seconds = bench.latencies()
    p50, p99 = (seconds[int(len(seconds) * share)] * 1000 for share in (0.5, 0.99))
    print(
        f"\nLatency of {len(seconds):,} tuples at {LOW_RATE} a second, through three Python "
        f"processes: p50 {p50:.2f} ms, p99 {p99:.2f} ms, greatest {seconds[-1] * 1000:.2f} ms."
    )


PARTS = {
    "pass-through": measure_pass_through,
    "count": measure_keyed_count,
    "latency": measure_latency,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures Python components.")
    parser.add_argument("--binary", type=Path, default=TARGET / "release/storm-node")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each input")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=PARTS, action="append", help="repeats")
    args = parser.parse_args()
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, medians of {args.runs} runs")
    with tempfile.TemporaryDirectory(prefix="storm-bench-") as folder:
        bench = Bench(args.binary.resolve(), Path(folder), args.scale)
        for part in args.only or PARTS:
            PARTS[part](bench, args.runs)


if __name__ == "__main__":
    main()
