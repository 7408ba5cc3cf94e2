# Pass through.
name: q0
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time, extra] }
bolts:
  - { id: out, kind: file, parallelism: 2, input: bid, with: { path: out.jsonl } }
