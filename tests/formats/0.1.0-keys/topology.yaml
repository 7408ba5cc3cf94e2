# Keys of every sort. `checkpoint.tar.gz` is the data folder that release 0.1.0 left when it was
# interrupted after `storm-node run topology.yaml --data-dir run` had read `events.jsonl`.
name: keys
guarantee: exactly-once
config:
  topology.checkpoint.interval.ms: 100
  topology.key.groups: 16
spouts:
  - { id: events, kind: file, with: { path: events.jsonl, format: jsonl, follow: true }, outputs: [key, shop, x, at] }
bolts:
  - { id: count, kind: count, input: events, parallelism: 2, with: { by: [key], every: 10ms } }
  - { id: first, kind: dedupe, input: events, parallelism: 2, with: { by: [key], expiry: 3660d } }
  - id: hours
    kind: window
    input: events
    parallelism: 2
    with: { by: [shop, key], time: at, size: 1h, aggregates: { different: distinct(x), median: median(x), n: count } }
  - { id: sessions, kind: window, input: events, parallelism: 2, with: { by: [key], time: at, gap: 30m, aggregates: { session: count } } }
  - { id: out, kind: file, input: [count, first, hours, sessions], with: { path: out.jsonl } }
