"""The harnesses of `storm_node.testing`, and that a bolt does in one what it does in the engine."""

import asyncio
import gc
import json
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import pytest
import storm_node as sn
from conftest import Project
from storm_node._row import row_type
from storm_node._values import freeze, thaw
from storm_node.testing import BoltHarness, EngineError, SpoutHarness, TopologyHarness

NOON = datetime(2026, 3, 1, 12, tzinfo=timezone.utc)


class Spend(sn.Bolt):
    total = sn.State(int, expire_after="1h")

    def open(self) -> None:
        self.seen = 0

    def process(self, row: sn.Row) -> None:
        self.seen += 1
        self.total += row.cents
        self.emit(row.card, self.total)
        if row.cents < 0:
            raise sn.Reject("a refund")
        if row.cents == 0:
            raise sn.Outage("the bank is down")


def test_state_is_by_key_outlives_the_instance_and_expires() -> None:
    bolt = BoltHarness(Spend, by="card", outputs=["card", "total"])
    assert bolt.send({"card": 1, "cents": 5}, {"card": 2, "cents": 7}) == [(1, 5), (2, 7)]
    bolt.crash()
    bolt.advance("59m")
    assert bolt.send(card="1", cents=1)[0].total == 6
    assert bolt.instance.seen == 1
    bolt.advance("1m")
    assert (bolt.state(1), bolt.state(2)) == ({"total": 6}, {})


def test_a_row_that_fails_changes_nothing() -> None:
    bolt = BoltHarness(Spend, by="card", outputs=["card", "total"])
    with pytest.raises(sn.Outage):
        bolt.send(*({"card": "a", "cents": cents} for cents in (5, -1, 0)))
    assert bolt.rejected == [({"card": "a", "cents": -1}, "a refund")]
    assert (bolt.output(), bolt.state("a")) == ([("a", 5)], {"total": 5})
    with pytest.raises(ValueError, match="no stream 'totals'"):
        bolt.output("totals")
    with pytest.raises(TypeError, match="no zone"):
        bolt.send(card="a", cents=datetime(2026, 1, 1))


def test_an_update_migrates_state_and_refuses_to_lose_any() -> None:
    class InEuros(sn.Bolt):
        total = sn.State(Decimal, version=2, migrate=lambda _, cents: Decimal(cents) / 100)

        def process(self, row: sn.Row) -> None: ...

    class Stateless(sn.Bolt):
        def process(self, row: sn.Row) -> None: ...

    bolt = BoltHarness(Spend, by="card", outputs=["card", "total"])
    bolt.send(card="a", cents=150)
    bolt.update(InEuros)
    assert bolt.state("a") == {"total": Decimal("1.5")}
    with pytest.raises(ValueError, match="would be lost"):
        bolt.update(Stateless)


class Silence(sn.Bolt):
    due: sn.State[datetime | None] = sn.State(lambda: None)
    tick_every = "25s"

    def process(self, row: sn.Row) -> None:
        if self.due is not None:
            self.cancel_timer(self.due)
        self.due = self.set_timer("30s")

    def on_timer(self, timer: sn.Timer) -> None:
        self.emit("silent", self.key, self.now)
        del self.due

    def tick(self) -> None:
        for key in self.keys():
            self.emit("alive", key, self.now)


def test_timers_and_ticks_come_in_order_each_at_its_own_time() -> None:
    bolt = BoltHarness(Silence, by="host", outputs=["what", "host", "at"], now=NOON)
    bolt.send({"host": "a"}, {"host": "b"})
    assert bolt.advance(24) == []
    bolt.send(host="b")
    assert [(row.what, row.host, (row.at - NOON).seconds) for row in bolt.advance("1h")] == [
        ("alive", "a", 25),
        ("alive", "b", 25),
        ("silent", "a", 30),
        ("alive", "b", 50),
        ("silent", "b", 54),
    ]


def test_a_batch_is_split_until_its_bad_row_is_found() -> None:
    class Inverse(sn.Bolt):
        def process_batch(self, rows: sn.Batch) -> None:
            if any(row.n == 0 for row in rows):
                raise sn.Reject("zero")
            for row in rows:
                self.emit(1 / row.n)

    bolt = BoltHarness(Inverse, outputs=["inverse"])
    assert bolt.send(*({"n": n} for n in (1, 2, 0, 4))) == [(1,), (0.5,), (0.25,)]
    assert bolt.rejected == [({"n": 0}, "zero")]


def test_async_rows_overlap_up_to_the_limit_and_one_keys_take_turns() -> None:
    class Slow(sn.Bolt):
        count = sn.State(int)
        concurrency = 3
        running = 0
        most = 0

        async def process(self, row: sn.Row) -> None:
            self.running += 1
            self.most = max(self.most, self.running)
            before = self.count
            await asyncio.sleep(0)
            self.count = before + 1
            self.running -= 1

    with BoltHarness(Slow, by="key") as bolt:
        bolt.send(*({"key": n % 5} for n in range(20)))
        assert (bolt.instance.most, bolt.state(4)) == (3, {"count": 4})


class Letters(sn.Spout):
    def open(self) -> None:
        self.acked: list[str] = []

    def rewind(self, positions: Mapping[str, Any]) -> None:
        self.at: int = positions.get("letters", 0)

    def positions(self) -> Mapping[str, Any]:
        return {"letters": self.at}

    def next(self) -> sn.Done | None:
        if self.at == 4:
            return sn.DONE
        letter = "ab?d"[self.at]
        self.at += 1
        if letter == "?":
            self.reject(letter, "no letter")
        else:
            self.emit(letter, id=letter)
        return None

    def ack(self, id: str) -> None:
        self.acked.append(id)


def test_a_spout_is_acked_failed_and_rewound() -> None:
    with SpoutHarness(Letters, outputs=["letter"]) as spout:
        assert spout.take(2) == [("a",), ("b",)]
        spout.fail("a")
        spout.ack("b")
        assert (spout.instance.acked, spout.pending) == (["b"], ["a"])
        assert spout.checkpoint() == {"letters": 2}
        assert spout.take() == [("a",), ("d",)]
        assert (spout.is_done, spout.rejected) == (True, [("?", "no letter")])
        spout.crash()
        assert spout.take() == [("d",)]


@dataclass
class Visit:
    amounts: list[Decimal] = field(default_factory=list)
    tags: set[bytes] = field(default_factory=set)


class Hours(sn.Bolt):
    """Uses much of what the harness has to mimic: keys, rejects, event timers and `finish`."""

    visits = sn.State(dict[datetime, Visit])
    rows = sn.State(int)

    def process(self, row: sn.Row) -> None:
        self.rows += 1
        end = self.event_time.replace(minute=0) + timedelta(hours=1)
        visit = self.visits.setdefault(end, Visit())
        visit.amounts.append(row.amount)
        visit.tags.add(row.tag)
        if row.amount < 1:
            raise sn.Reject("too little")
        self.set_timer(end, event_time=True)

    def on_timer(self, timer: sn.Timer) -> None:
        visit = self.visits.pop(timer.at)
        self.emit(str(self.key), timer.at, sum(visit.amounts), sorted(visit.tags))

    def finish(self) -> None:
        for key in self.keys(Hours.rows):
            self.emit(str(key), self.rows, stream="rows")


def test_the_engine_through_crashes_gives_what_the_bolt_harness_gives() -> None:
    seeded = random.Random(7)
    records = [
        {
            "user": seeded.choice([1, "1", "007", 7, "ann"]),
            "at": NOON + timedelta(minutes=minute),
            "amount": Decimal(seeded.randrange(1000)).scaleb(-2),
            "tag": bytes([seeded.randrange(250, 256)]),
        }
        for minute in range(600)
    ]
    outputs = {"default": ["user", "end", "sum", "tags"], "rows": ["user", "rows"]}
    bolt = BoltHarness(Hours, by="user", time="at", outputs=outputs)
    bolt.send(*records)
    bolt.finish()

    app = sn.App("hours")
    visits = app.spout(
        "visits", "kafka", brokers="127.0.0.1:1", topics="t", format="json", outputs=[*records[0]]
    )
    hours = visits.bolt("hours", Hours, by="user", time="at", outputs=outputs, parallelism=2)
    hours.bolt("table", "sql", url="postgres://127.0.0.1:1/db", table="t", password=sn.secret("DB"))
    with TopologyHarness(app) as topology:
        topology.send(visits, *records[:200])
        topology.crash()
        topology.checkpoint()
        topology.send(visits, *records[200:400])
        topology.crash()
        topology.send(visits, *records[400:])
        topology.finish()
        assert sorted(topology.output("table")) == sorted(bolt.output())
        assert sorted(topology.output(hours.stream("rows"))) == sorted(bolt.output("rows"))
        assert len(topology.rejected()) == len(bolt.rejected) > 0


def test_a_crash_shows_the_replays_of_at_least_once(project: Project) -> None:
    file = project.write(
        "topology.yaml",
        """
        name: words
        guarantee: at-least-once
        spouts: [{ id: lines, kind: file, with: { path: "${ENV-BOOK}" } }]
        bolts:
          - { id: words, kind: split, input: lines }
          - { id: out, kind: file, with: { path: words.jsonl } }
        streams: [{ from: words, to: out, grouping: { type: FIELDS, args: [word] } }]
        """,
    )
    with TopologyHarness(file, env={"BOOK": "/no/book.txt"}) as topology:
        topology.send("lines", line="kept")
        topology.checkpoint()
        topology.send("lines", line="sent twice")
        topology.crash()
        assert [row.word for row in topology.output("out")] == ["kept", *["sent", "twice"] * 2]
        with pytest.raises(ValueError, match="emits"):
            topology.send("lines", text="x")
        with pytest.raises(ValueError, match="no stream"):
            topology.output("wrods")


def test_a_real_spout_runs_to_its_end() -> None:
    app = sn.App("letters")
    app.spout("letters", Letters, outputs=["letter"]).bolt("out", "stdout")
    with TopologyHarness(app, real=["letters"]) as topology:
        topology.finish()
        assert topology.output("out") == [("a",), ("b",), ("d",)]
        assert topology.rejected() == [("?", "no letter")]


def test_an_invalid_topology_is_refused_with_its_cause() -> None:
    app = sn.App("wrong")
    app.spout("numbers", "generator").bolt("count", "count", by="m")
    with pytest.raises(EngineError, match="`m`"):
        TopologyHarness(app)


def test_rows_can_be_made_while_the_garbage_collector_runs() -> None:
    class Collecting(list[str]):
        def __iter__(self) -> Iterator[str]:
            gc.collect()
            return super().__iter__()

    assert row_type("source", "default", Collecting("ab"), ())([1, 2]).b == 2


def test_a_dict_keeps_its_order_though_the_engine_sorts_maps() -> None:
    stored = freeze({"z": 1, "a": {"y": 2, "b": 3}})
    thawed = thaw(json.loads(json.dumps(stored, sort_keys=True)))
    assert [list(thawed), list(thawed["a"])] == [["z", "a"], ["y", "b"]]
