# Channel statistics: those of query 15 for each channel.
name: q16
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, channel, date_time] }
bolts:
  - id: ranked
    kind: map
    parallelism: 2
    input: bid
    with:
      keep: [auction, bidder, channel]
      set:
        day: 'formatTime(date_time, "%Y-%m-%d")'
        minute: 'formatTime(date_time, "%H:%M")'
        bidder1: 'price < 10000 ? bidder : null'
        bidder2: 'price >= 10000 && price < 1000000 ? bidder : null'
        bidder3: 'price >= 1000000 ? bidder : null'
        auction1: 'price < 10000 ? auction : null'
        auction2: 'price >= 10000 && price < 1000000 ? auction : null'
        auction3: 'price >= 1000000 ? auction : null'
  - id: days
    kind: aggregate
    parallelism: 2
    input: ranked
    with:
      by: [channel, day]
      aggregates:
        minute: max(minute)
        total_bids: count
        rank1_bids: count(bidder1)
        rank2_bids: count(bidder2)
        rank3_bids: count(bidder3)
        total_bidders: distinct(bidder)
        rank1_bidders: distinct(bidder1)
        rank2_bidders: distinct(bidder2)
        rank3_bidders: distinct(bidder3)
        total_auctions: distinct(auction)
        rank1_auctions: distinct(auction1)
        rank2_auctions: distinct(auction2)
        rank3_auctions: distinct(auction3)
  - { id: out, kind: file, input: days, with: { path: out.jsonl } }
