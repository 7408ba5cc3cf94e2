# The ten highest bids for each auction.
name: q19
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, channel, url, date_time, extra] }
bolts:
  - id: best
    kind: aggregate
    parallelism: 2
    input: bid
    with:
      by: [auction]
      aggregates: { bids: "first10(* by price desc, date_time, extra)" }
  - { id: each, kind: explode, parallelism: 2, input: best, with: { field: bids, as: bid, index: place } }
  - id: rows
    kind: map
    parallelism: 2
    input: each
    with:
      keep: [auction]
      set:
        rank_number: place + 1
        bidder: bid.bidder
        price: bid.price
        channel: bid.channel
        url: bid.url
        date_time: bid.date_time
        extra: bid.extra
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
