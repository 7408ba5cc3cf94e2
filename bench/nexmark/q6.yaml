# The average price of each seller's last ten auctions.
name: q6
spouts:
  - { id: auction, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [id, date_time, expires, seller] }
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
      by: [auction, seller, expires]
      aggregates: { price: max(price) }
  - id: latest
    kind: aggregate
    parallelism: 2
    input: sales
    with:
      by: [seller]
      aggregates: { prices: "last10(price by expires, auction)" }
  - id: rows
    kind: map
    input: latest
    with:
      keep: [seller]
      set: { average: double(sum(prices)) / double(size(prices)) }
  - { id: out, kind: file, input: rows, with: { path: out.jsonl } }
