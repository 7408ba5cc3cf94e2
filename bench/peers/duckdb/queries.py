"""Times DuckDB on one thread, and checks any engine's output against DuckDB's result.

It answers each line of JSON on its standard input with one on its standard output.
`bench/README.md` has the keys.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import duckdb

Request = dict[str, Any]

# The count and the digest of each query's result, which are the same for every engine and lap.
expected: dict[str, tuple[int, int]] = {}


def connect(request: Request, threads: int) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "threads": threads,
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
        }
    )
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    database.execute(request["tables"])
    return database


def run(request: Request) -> dict[str, float]:
    options = {"json": "FORMAT json", "parquet": "FORMAT parquet, COMPRESSION snappy"}
    with connect(request, threads=1) as database:
        began = time.perf_counter()
        cpu_before = time.process_time()
        database.execute(
            f"COPY ({request['query']}) TO '{request['output']}/out' ({options[request['format']]})"
        )
        return {"secs": time.perf_counter() - began, "cpuSecs": time.process_time() - cpu_before}


def reader(request: Request, columns: dict[str, str]) -> str:
    """Gives a query for the rows that an engine has written, in the types of DuckDB's result."""
    folder = Path(request["output"])
    files = [
        str(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise ValueError("nothing was written")
    if request["format"] == "json":
        return f"FROM read_json({files}, format = 'newline_delimited', columns = {columns})"
    if request["format"] == "parquet":
        source = f"read_parquet({files})"
    else:
        with open(files[0]) as first:
            has_header = first.readline().split(",")[0] in columns
        cells = [name for name in columns if name not in request["partitions"]]
        names = "header = true" if has_header else f"header = false, names = {cells}"
        source = f"read_csv({files}, {names}, all_varchar = true, hive_partitioning = true)"
    casts = ", ".join(f'"{name}"::{kind} AS "{name}"' for name, kind in columns.items())
    return f"SELECT {casts} FROM {source}"


def check(request: Request) -> dict[str, int]:
    def compared(rows: str) -> str:
        numbered = f"SELECT *, row_number() OVER () AS line FROM ({rows})"
        if request["compared"] is None:
            return rows
        return f"WITH result AS ({numbered}) FROM ({request['compared']})"

    def digest(rows: str) -> tuple[int, int]:
        query = f"SELECT count(*), sum(hash(row)) FROM ({rows}) AS row"
        count, total = database.execute(query).fetchall()[0]
        return count, total

    def first_of(rows: str, without: str) -> object:
        return database.execute(f"FROM ({rows}) EXCEPT ALL FROM ({without}) LIMIT 1").fetchone()

    with connect(request, threads=2) as database:
        described = database.execute(f"DESCRIBE {request['query']}").fetchall()
        right = compared(request["query"])
        written = compared(reader(request, {column[0]: column[1] for column in described}))
        key = request["tables"] + right
        if key not in expected:
            expected[key] = digest(right)
        count = expected[key][0]
        if count == 0:
            raise ValueError("the input is too small for the query to have a result")
        found = digest(written)
        if found != expected[key]:
            raise ValueError(
                f"the results are wrong: {found[0]} rows for {count}, "
                f"with {first_of(written, right)} and without {first_of(right, written)}"
            )
        return {"rows": count}


def main() -> None:
    print(json.dumps({"version": duckdb.__version__}), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply: object = check(request) if request["action"] == "check" else run(request)
        except (duckdb.Error, ValueError) as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
