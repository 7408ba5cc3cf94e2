# Log to the file system: the bids as CSV, in a folder for each minute.
name: q10
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, date_time, extra] }
bolts:
  - id: out
    kind: file
    parallelism: 2
    input: bid
    with:
      path: "dt={date_time:%Y-%m-%d}/hm={date_time:%H%M}"
      format: csv
