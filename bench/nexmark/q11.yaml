# User sessions: the number of each bidder's bids until a pause of 10 s.
name: q11
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [bidder, date_time] }
bolts:
  - id: sessions
    kind: window
    parallelism: 2
    input: bid
    with:
      by: [bidder]
      time: date_time
      lateness: 4s
      gap: 10s
      aggregates: { bid_count: count }
  - { id: out, kind: file, parallelism: 2, input: sessions, with: { path: out.jsonl } }
