# Winning bids: each auction with its highest bid.
name: q9
spouts:
  - { id: auction, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra] }
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time, extra] }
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
  - id: winners
    kind: aggregate
    parallelism: 2
    input: valid
    outputs: [id, best]
    with:
      by: [auction]
      aggregates: { best: "first(* by price desc, date_time, extra)" }
  - id: rows
    kind: map
    input: winners
    with:
      keep: [id]
      set:
        item_name: best.item_name
        description: best.description
        initial_bid: best.initial_bid
        reserve: best.reserve
        date_time: best.auction_date_time
        expires: best.expires
        seller: best.seller
        category: best.category
        extra: best.auction_extra
        bidder: best.bidder
        price: best.price
        bid_date_time: best.date_time
        bid_extra: best.extra
  - { id: out, kind: file, input: rows, with: { path: out.jsonl } }
