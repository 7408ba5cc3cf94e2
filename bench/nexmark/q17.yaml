# Auction statistics: the number and the prices of each auction's bids on each day.
name: q17
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, price, date_time] }
bolts:
  - id: dated
    kind: map
    parallelism: 2
    input: bid
    with:
      keep: [auction, price]
      set:
        day: 'formatTime(date_time, "%Y-%m-%d")'
        is_middle: price >= 10000 && price < 1000000
  - id: days
    kind: aggregate
    parallelism: 2
    input: dated
    with:
      by: [auction, day]
      aggregates:
        total_bids: count
        rank1_bids: count(price < 10000)
        rank2_bids: count(is_middle)
        rank3_bids: count(price >= 1000000)
        min_price: min(price)
        max_price: max(price)
        avg_price: mean(price)
        sum_price: sum(price)
  - { id: out, kind: file, input: days, with: { path: out.jsonl } }
