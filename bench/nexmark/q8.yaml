# New users: the people who open an auction in the 10 s in which they register.
name: q8
spouts:
  - { id: person, kind: file, parallelism: 2, with: { path: "person/*.jsonl", format: jsonl },
      outputs: [id, name, date_time] }
  - { id: auction, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [seller, date_time] }
bolts:
  - id: people
    kind: window
    parallelism: 2
    input: person
    with:
      by: [id, name]
      time: date_time
      lateness: 4s
      size: 10s
      aggregates: { n: count }
  - id: sellers
    kind: window
    parallelism: 2
    input: auction
    with:
      by: [seller]
      time: date_time
      lateness: 4s
      size: 10s
      aggregates: { n: count }
  - id: both
    kind: join
    parallelism: 2
    input: [people, sellers]
    with:
      left: people
      by: [id]
      right_by: [seller]
      time: window_start
      size: 10s
  - { id: rows, kind: map, parallelism: 2, input: both, with: { keep: [id, name, window_start] } }
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
