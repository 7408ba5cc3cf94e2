# The highest bids of each 10 s.
name: q7
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time, extra] }
bolts:
  - id: highest
    kind: window
    input: bid
    with:
      time: date_time
      lateness: 4s
      size: 10s
      aggregates: { price: max(price) }
  - id: pairs
    kind: join
    parallelism: 2
    input: [bid, highest]
    with:
      left: bid
      by: [price]
      time: date_time
      right_time: window_start
      within: 10s
      lateness: 4s
  - { id: winners, kind: filter, parallelism: 2, input: pairs, with: { when: timestamp(date_time) >= window_start } }
  - { id: rows, kind: map, parallelism: 2, input: winners, with: { keep: [auction, bidder, price, date_time, extra] } }
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
