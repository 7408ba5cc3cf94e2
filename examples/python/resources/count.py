"""Counts words, and on each tick emits the totals that have changed."""

from collections import Counter
from typing import Any

from pystorm import Bolt, Tuple


class Count(Bolt):
    def initialize(self, storm_conf: dict[str, Any], context: dict[str, Any]) -> None:
        self.totals: Counter[str] = Counter()
        self.changed: set[str] = set()

    def process(self, tup: Tuple) -> None:
        self.totals[tup.values.word] += 1
        self.changed.add(tup.values.word)

    def process_tick(self, tup: Tuple) -> None:
        for word in sorted(self.changed):
            self.emit([word, self.totals[word]])
        self.changed.clear()


if __name__ == "__main__":
    Count().run()
