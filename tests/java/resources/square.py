"""A multilang bolt that emits the square of each input's first value."""

import json
import os
import sys
from typing import Any


def read() -> Any:
    lines = []
    while (line := sys.stdin.readline()) != "end\n":
        if not line:
            sys.exit()
        lines.append(line)
    return json.loads("".join(lines))


def send(**message: object) -> None:
    print(json.dumps(message), "end", sep="\n", flush=True)


read()
send(pid=os.getpid())
while True:
    given = read()
    if given["stream"] == "__heartbeat":
        send(command="sync")
        continue
    square = given["tuple"][0] ** 2
    send(command="emit", tuple=[square], anchors=[given["id"]], need_task_ids=False)
    send(command="ack", id=given["id"])
