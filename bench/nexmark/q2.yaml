# Selection: the bids for every 123rd auction.
name: q2
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, price] }
bolts:
  - { id: chosen, kind: filter, parallelism: 2, input: bid, with: { when: auction % 123 == 0 } }
  - { id: out, kind: file, parallelism: 2, input: chosen, with: { path: out.jsonl } }
