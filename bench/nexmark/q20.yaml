# Each bid in category 10 with its auction.
name: q20
spouts:
  - { id: auctions, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra] }
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, channel, url, date_time, extra] }
bolts:
  - { id: auction, kind: filter, parallelism: 2, input: auctions, with: { when: category == 10 } }
  - id: pairs
    kind: join
    parallelism: 2
    input: [bid, auction]
    with:
      table: auction
      unique: true
      by: [auction]
      right_by: [id]
  - { id: out, kind: file, parallelism: 2, input: pairs, with: { path: out.jsonl } }
