# Local item suggestion: who sells in category 10, in three states.
name: q3
spouts:
  - { id: person, kind: file, parallelism: 2, with: { path: "person/*.jsonl", format: jsonl },
      outputs: [id, name, city, state] }
  - { id: auction, kind: file, parallelism: 2, with: { path: "auction/*.jsonl", format: jsonl },
      outputs: [id, seller, category] }
bolts:
  - { id: local, kind: filter, parallelism: 2, input: person, with: { when: 'state in ["or", "id", "ca"]' } }
  - { id: items, kind: filter, parallelism: 2, input: auction, with: { when: category == 10 } }
  - id: offers
    kind: join
    parallelism: 2
    input: [items, local]
    with:
      table: local
      unique: true
      by: [seller]
      right_by: [id]
  - { id: rows, kind: map, parallelism: 2, input: offers, with: { keep: [name, city, state, id] } }
  - { id: out, kind: file, parallelism: 2, input: rows, with: { path: out.jsonl } }
