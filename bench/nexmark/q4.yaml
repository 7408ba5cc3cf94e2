# The average winning price in each category.
name: q4
spouts:
  - { id: auction, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [id, date_time, expires, category] }
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, price, date_time] }
bolts:
  - id: pairs
    kind: join
    parallelism: 2
    input: [bid, auction]
    with:
      table: auction
      unique: true
      by: [auction]
      right_by: [id]
  - id: valid
    kind: filter
    parallelism: 2
    input: pairs
    with:
      when: date_time >= auction_date_time && date_time <= expires
  - id: sales
    kind: aggregate
    parallelism: 2
    input: valid
    with:
      by: [auction, category]
      aggregates: { price: max(price) }
  - id: averages
    kind: aggregate
    parallelism: 2
    input: sales
    with:
      by: [category]
      aggregates: { average: mean(price) }
  - { id: out, kind: file, input: averages, with: { path: out.jsonl } }
