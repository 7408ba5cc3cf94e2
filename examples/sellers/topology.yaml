# Sums order events from Kafka per seller per minute of event time, into PostgreSQL or MySQL.
#
# Make the table with schema.sql, and give every node the secret DATABASE_PASSWORD. An event is
#   {"order": 17, "seller": "acme", "amount": 12.50, "at": "2026-03-01T09:30:12Z"}
name: sellers
guarantee: exactly-once
config:
  topology.workers: 3

spouts:
  - id: orders
    kind: kafka
    parallelism: 2
    outputs: [order, seller, amount, at]
    with:
      brokers: localhost:9092
      topics: orders
      format: json
      types: { amount: decimal, at: timestamp }

bolts:
  - id: minutes
    kind: window
    parallelism: 3
    input: orders
    with:
      by: [seller]
      time: at
      size: 1m
      lateness: 30s
      aggregates: { orders: count, revenue: sum(amount) }

  - id: totals
    kind: sql
    input: minutes
    with:
      url: postgres://app@localhost/shop
      password: ${secret:DATABASE_PASSWORD}
      table: seller_minutes
      key: [seller, window_start]
