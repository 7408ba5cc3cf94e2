# The three directories of each bid's URL.
name: q22
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, channel, url] }
bolts:
  - id: rows
    kind: map
    parallelism: 2
    input: bid
    with:
      keep: [auction, bidder, price, channel]
      set:
        dir1: url.split("/")[3]
        dir2: url.split("/")[4]
        dir3: url.split("/")[5]
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
