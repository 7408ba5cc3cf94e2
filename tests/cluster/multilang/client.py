"""A bare multilang client for the tests' children. Importing it shakes hands."""

import json
import os
import sys
from collections import deque

_early = deque()


def _read():
    text = ""
    while (line := sys.stdin.readline()) != "end\n":
        if not line:
            sys.exit()
        text += line
    return json.loads(text)


def send(command, **fields):
    print(json.dumps({"command": command, **fields}), "end", sep="\n", flush=True)


def emit(values, on=None, **fields):
    """Emits, anchored to the input `on`, and declines the task ids."""
    send("emit", tuple=values, anchors=[on["id"]] if on else [], need_task_ids=False, **fields)


def emit_and_wait(values, **fields):
    """Emits and blocks for the task ids, keeping whatever comes before them."""
    send("emit", tuple=values, **fields)
    while not isinstance(message := _read(), list):
        _early.append(message)
    return message


def ack(tup):
    send("ack", id=tup["id"])


def messages():
    while True:
        message = _early.popleft() if _early else _read()
        assert not isinstance(message, list), "got task ids that were not asked for"
        yield message


def inputs():
    """A bolt's tuples and ticks."""
    for message in messages():
        if message["stream"] == "__heartbeat":
            assert (message["task"], message["comp"], message["tuple"]) == (-1, None, [])
            send("sync")
        else:
            yield message


def first_time(name):
    """True once, across restarts."""
    try:
        os.mkdir(name)
    except FileExistsError:
        return False
    return True


def note(name, value):
    with open(name, "a") as file:
        file.write(json.dumps(value) + "\n")


setup = _read()
open(os.path.join(setup["pidDir"], str(os.getpid())), "w").close()
print(json.dumps({"pid": os.getpid()}), "end", sep="\n", flush=True)
