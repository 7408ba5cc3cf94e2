"""Reads payments, and writes an alert for each suspicious one: `storm-node run app.py`."""

import storm_node as sn
from rules import DeclinesThenApproval

app = sn.App("fraud", guarantee="exactly-once")

payments = app.spout(
    "payments",
    "file",
    path="payments.csv",
    format="csv",
    outputs=["card", "at", "amount", "status"],
    types={"at": "timestamp", "amount": "decimal"},
)
suspects = payments.bolt(
    "rule",
    DeclinesThenApproval,
    by="card",
    time="at",
    lateness="1m",
    parallelism=2,
    outputs=["card", "at", "amount", "declines"],
)
suspects.bolt("alerts", "file", path="alerts.jsonl")
