"""A bolt that emits each input again and acks it. Its argument picks the client.

`bare` does the least that the protocol allows. `task-ids` also waits for the task ids of each
emit, as storm.py does. `pystorm` is that library.
"""

import json
import os
import sys
from collections import deque
from typing import Any


def read() -> Any:
    line = sys.stdin.readline()
    if not line:
        sys.exit()
    sys.stdin.readline()
    return json.loads(line)


def send(message: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(message) + "\nend\n")
    sys.stdout.flush()


def run_bare(task_ids: bool) -> None:
    read()
    send({"pid": os.getpid()})
    early: deque[Any] = deque()
    while True:
        tup = early.popleft() if early else read()
        if tup["stream"] == "__heartbeat":
            send({"command": "sync"})
            continue
        emit = {"command": "emit", "tuple": tup["tuple"], "anchors": [tup["id"]]}
        send({**emit, "need_task_ids": task_ids})
        while task_ids and not isinstance(message := read(), list):
            early.append(message)
        send({"command": "ack", "id": tup["id"]})


def run_pystorm() -> None:
    from pystorm import Bolt, Tuple

    class PassThrough(Bolt):
        def process(self, tup: Tuple) -> None:
            self.emit(tup.values)

    PassThrough().run()


if sys.argv[1] == "pystorm":
    run_pystorm()
else:
    run_bare(task_ids=sys.argv[1] == "task-ids")
