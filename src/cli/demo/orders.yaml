# What `storm-node demo` runs: made-up orders, summed per seller in windows of event time.
name: orders
config:
  topology.workers: 3

spouts:
  - id: orders
    kind: generator
    parallelism: 3
    with: { records: orders, sellers: 40, rate: 1000, step: 1ms }

bolts:
  - id: add-tax
    kind: map
    parallelism: 3
    with:
      set: { gross: "round(amount * 1.19, 2)" }

  - id: revenue
    kind: window
    parallelism: 3
    input: add-tax
    with:
      by: [seller]
      time: at
      size: 5s
      aggregates: { orders: count, revenue: sum(gross) }

  - id: busy-sellers
    kind: alert
    input: revenue
    with: { by: [seller], when: orders > 140 }

  - id: large-orders
    kind: filter
    parallelism: 3
    with: { when: gross > 100 }

  - id: large-counts
    kind: count
    parallelism: 2
    input: large-orders
    with: { by: [seller], every: 10s }

  - { id: report, kind: stdout }

streams:
  - { from: orders, to: add-tax, grouping: { type: LOCAL_OR_SHUFFLE } }
  - { from: add-tax, to: large-orders, grouping: { type: LOCAL_OR_SHUFFLE } }
  - { from: busy-sellers, to: report, grouping: { type: GLOBAL } }
  - { from: large-counts, to: report, grouping: { type: GLOBAL } }
