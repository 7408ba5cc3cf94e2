"""Emits each line of a file, and again if it fails."""

from collections import deque
from pathlib import Path
from typing import Any

from pystorm import Spout


class Sentences(Spout):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.lines = Path("sentences.txt").read_text(encoding="utf-8").splitlines()
        self.unsent = deque(range(len(self.lines)))

    def next_tuple(self) -> None:
        if self.unsent:
            number = self.unsent.popleft()
            self.emit([self.lines[number]], tup_id=number)
        else:
            # Lets `storm-node run` end. Storm has no such command.
            self.send_message({"command": "done"})

    def fail(self, tup_id: int) -> None:
        self.unsent.append(tup_id)


if __name__ == "__main__":
    Sentences().run()
