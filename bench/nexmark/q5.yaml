# Hot items: the auctions with the most bids in the last 10 s, every 2 s.
name: q5
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, date_time] }
bolts:
  - id: counts
    kind: window
    parallelism: 2
    input: bid
    with:
      by: [auction]
      time: date_time
      lateness: 4s
      size: 10s
      slide: 2s
      aggregates: { num: count }
  - { id: most, kind: window, input: counts, with: { time: window_start, size: 2s, aggregates: { num: max(num) } } }
  - id: hot
    kind: join
    parallelism: 2
    input: [counts, most]
    with:
      left: counts
      by: [num]
      time: window_start
      size: 2s
  - { id: rows, kind: map, parallelism: 2, input: hot, with: { keep: [auction, num, window_start] } }
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
