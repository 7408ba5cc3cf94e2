# Each bid with its bidder, and with each auction that the bidder has opened.
name: q23
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [bidder, price, channel, url, extra] }
  - { id: person, kind: file, parallelism: 2, with: { path: "person/*.jsonl", format: jsonl },
      outputs: [id, name, email_address, credit_card, city, state, extra] }
  - { id: auction, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra] }
bolts:
  - id: known
    kind: join
    parallelism: 2
    input: [bid, person]
    with:
      table: person
      unique: true
      by: [bidder]
      right_by: [id]
  # With no `time`, a join of files pairs all the tuples of a key, whatever `within` is.
  - id: pairs
    kind: join
    parallelism: 2
    input: [known, auction]
    with:
      left: known
      by: [bidder]
      right_by: [seller]
      within: 1d
  - { id: out, kind: file, parallelism: 2, input: pairs, with: { path: out.jsonl } }
