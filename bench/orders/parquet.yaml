# All the orders, from JSON to Parquet.
name: archive
spouts:
  - { id: in, kind: file, outputs: [id, seller, item, quantity, amount, currency, country, status, at],
      with: { path: orders.jsonl, format: jsonl, types: { amount: decimal, at: timestamp } } }
bolts:
  - { id: out, kind: file, input: in,
      with: { path: out, format: parquet, compression: snappy, types: { amount: "decimal(9,2)" } } }
