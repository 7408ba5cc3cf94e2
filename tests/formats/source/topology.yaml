# Has every built-in that keeps state and needs no server.
name: kept
guarantee: exactly-once
config:
  topology.checkpoint.interval.ms: 100
  topology.key.groups: 8
spouts:
  - id: orders
    kind: file
    with: { path: orders.csv, format: csv, follow: true, types: { id: integer, amount: decimal, at: timestamp } }
    outputs: [id, seller, amount, at]
  - { id: numbers, kind: generator, with: { count: 3 } }
bolts:
  - { id: echo, kind: map, input: orders, with: { keep: [id] } }
  - { id: count, kind: count, input: orders, parallelism: 2, with: { by: [seller], every: 10ms } }
  - { id: first, kind: dedupe, input: orders, with: { by: [seller], expiry: 3660d } }
  - { id: large, kind: alert, input: orders, with: { by: [seller], when: amount > 100 } }
  - id: hours
    kind: window
    input: orders
    with:
      by: [seller]
      time: at
      size: 1h
      aggregates:
        distinct: distinct(amount)
        largest: largest2(amount)
        max: max(amount)
        mean: mean(id)
        median: median(amount)
        orders: count
        sum: sum(amount)
        top: top1(amount)
  - { id: sessions, kind: window, input: orders, with: { by: [seller], time: at, gap: 30m, aggregates: { session: count } } }
  - { id: threes, kind: window, input: orders, with: { by: [seller], count: 3, aggregates: { three: sum(id) } } }
  - { id: sales, kind: filter, input: orders, with: { when: amount > 0 } }
  - { id: refunds, kind: filter, input: orders, with: { when: amount < 0 } }
  - { id: refunded, kind: join, input: [sales, refunds], with: { left: sales, by: [seller], time: at, within: 1h } }
  - id: out
    kind: file
    input: [numbers, echo, count, first, large, hours, sessions, threes, refunded]
    with: { path: out.jsonl }
