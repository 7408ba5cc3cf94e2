# The number of each bidder's bids in each 10 s of processing time.
name: q12
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [bidder] }
bolts:
  - id: counts
    kind: window
    parallelism: 2
    input: bid
    with:
      by: [bidder]
      size: 10s
      aggregates: { bid_count: count }
  - { id: out, kind: file, parallelism: 2, input: counts, with: { path: out.jsonl } }
