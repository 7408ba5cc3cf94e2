# Currency conversion: each bid's price in euros.
name: q1
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time, extra] }
bolts:
  - { id: euros, kind: map, parallelism: 2, input: bid, with: { set: { price: 'decimal("0.908") * price' } } }
  - { id: out, kind: file, parallelism: 2, input: euros, with: { path: out.jsonl } }
