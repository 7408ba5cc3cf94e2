"""Run these with `pytest`. The last one needs `storm-node` in PATH."""

from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest
from app import app
from rules import DeclinesThenApproval
from storm_node.testing import BoltHarness, TopologyHarness

Rule = BoltHarness[DeclinesThenApproval]


def minute(count: float) -> datetime:
    return datetime(2026, 3, 1, 10, tzinfo=timezone.utc) + timedelta(minutes=count)


def payment(status: str, at: float, card: str = "bob") -> dict[str, object]:
    return {"card": card, "at": minute(at), "amount": Decimal("9.90"), "status": status}


def declines(*minutes: float) -> list[dict[str, object]]:
    return [payment("declined", at) for at in minutes]


@pytest.fixture
def rule() -> Rule:
    outputs = ["card", "at", "amount", "declines"]
    return BoltHarness(DeclinesThenApproval, by="card", time="at", outputs=outputs)


def test_three_declines_and_an_approval_give_one_alert(rule: Rule) -> None:
    assert rule.send(*declines(0, 1, 2)) == []
    assert rule.send(payment("approved", 5)) == [("bob", minute(5), Decimal("9.90"), 3)]
    assert rule.send(payment("approved", 5)) == []


def test_a_decline_that_is_too_old_does_not_count(rule: Rule) -> None:
    assert rule.send(*declines(0, 1, 2), payment("approved", 5.1)) == []


def test_another_cards_declines_do_not_count(rule: Rule) -> None:
    assert rule.send(*declines(0, 1, 2), payment("approved", 3, card="ann")) == []


def test_an_idle_card_is_forgotten(rule: Rule) -> None:
    rule.send(*declines(0, 1))
    rule.advance_watermark(minute(5))
    assert rule.state("bob") == {"declines": [minute(1)]}
    rule.advance_watermark(minute(6))
    assert rule.state("bob") == {}


def test_an_unknown_status_is_rejected(rule: Rule) -> None:
    rule.send(payment("pending", 0))
    assert [it.cause for it in rule.rejected] == ["the status 'pending' is unknown"]


def test_a_crash_neither_loses_nor_repeats_a_decline() -> None:
    with TopologyHarness(app) as topology:
        topology.send("payments", *declines(0, 1))
        topology.checkpoint()
        topology.send("payments", *declines(2))
        topology.crash()
        topology.send("payments", payment("approved", 3))
        assert topology.output("alerts") == [("bob", minute(3), Decimal("9.90"), 3)]
