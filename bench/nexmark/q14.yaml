# Calculation: the bids in a range of prices, with their time of day and a count of one letter.
name: q14
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time, extra] }
bolts:
  - { id: euros, kind: map, parallelism: 2, input: bid, with: { set: { price: 'decimal("0.908") * price' } } }
  - { id: chosen, kind: filter, parallelism: 2, input: euros, with: { when: price > 1000000 && price < 50000000 } }
  - id: rows
    kind: map
    parallelism: 2
    input: chosen
    with:
      set:
        time_type: >-
          date_time.getHours() >= 8 && date_time.getHours() <= 18 ? "dayTime"
          : date_time.getHours() <= 6 || date_time.getHours() >= 20 ? "nightTime" : "otherTime"
        c_counts: extra.count("c")
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
