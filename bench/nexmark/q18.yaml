# Each bidder's last bid for each auction.
name: q18
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, channel, url, date_time, extra] }
bolts:
  - id: latest
    kind: aggregate
    parallelism: 2
    input: bid
    with:
      by: [bidder, auction]
      aggregates:
        price: last(price by date_time)
        channel: last(channel by date_time)
        url: last(url by date_time)
        date_time: last(date_time by date_time)
        extra: last(extra by date_time)
  - { id: out, kind: file, input: latest, with: { path: out.jsonl } }
