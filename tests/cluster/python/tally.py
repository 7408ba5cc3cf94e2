"""Versions of a bolt that counts each key's rows, and writes each count to the file `tallies`."""

import os
from dataclasses import dataclass

import storm_node as sn


def note(*words):
    with open(os.path.join(os.environ["TEST_SANDBOX"], "tallies"), "a") as file:
        file.write(" ".join(map(str, [*words, os.getpid()])) + ";\n")


class First(sn.Bolt):
    tally = sn.State(int)

    def process(self, row):
        self.tally += 1
        note("First", row.n, self.tally)


@dataclass
class Tally:
    rows: int = 0


class Unmigrated(sn.Bolt):
    tally = sn.State(Tally, version=2)

    def process(self, row):
        self.tally.rows += 1
        note(type(self).__name__, row.n, self.tally.rows)


class Broken(Unmigrated):
    tally = sn.State(Tally, version=2, migrate=lambda version, rows: Tally(rows["rows"]))


class Migrated(Unmigrated):
    tally = sn.State(Tally, version=2, migrate=lambda version, rows: Tally(rows))
