# The id of each bid's channel, by its name or from its URL.
name: q21
spouts:
  - { id: bid, kind: file, parallelism: 2, with: { path: "bid/*.jsonl", format: jsonl },
      outputs: [auction, bidder, price, channel, url] }
bolts:
  - id: named
    kind: map
    parallelism: 2
    input: bid
    with:
      keep: [auction, bidder, price, channel]
      set:
        channel_id: >-
          lower(channel) == "apple" ? "0" : lower(channel) == "google" ? "1"
          : lower(channel) == "facebook" ? "2" : lower(channel) == "baidu" ? "3"
          : regex.extract(url, "(&|^)channel_id=([^&]*)", 2)
  - { id: known, kind: filter, parallelism: 2, input: named, with: { when: channel_id != null } }
  - { id: out, kind: file, parallelism: 2, input: known, with: { path: out.jsonl } }
