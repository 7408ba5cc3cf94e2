# Each bid with its row of a table that does not change.
name: q13
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time] }
  - { id: side, kind: file, parallelism: 2, with: { path: "side/*.jsonl", format: jsonl },
      outputs: [key, value] }
bolts:
  - { id: keyed, kind: map, parallelism: 2, input: bid, with: { set: { key: auction % 10000 } } }
  - { id: pairs, kind: join, parallelism: 2, input: [keyed, side], with: { table: side, unique: true, by: [key] } }
  - { id: rows, kind: map, parallelism: 2, input: pairs, with: { keep: [auction, bidder, price, date_time, value] } }
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
