# The job of json.yaml, on the same orders as CSV.
name: revenue
spouts:
  - { id: in, kind: file, outputs: [seller, quantity, amount, country, status, at],
      with: { path: orders.csv, format: csv, types: { amount: decimal, at: timestamp } } }
bolts:
  - { id: paid, kind: filter, input: in, with: { when: 'status == "paid" && country != "JP"' } }
  - { id: gross, kind: map, input: paid, with: { keep: [seller, at], set: { total: amount * quantity } } }
  - { id: w, kind: window, input: gross, with: { by: [seller], time: at, size: 1m, aggregates: { n: count, revenue: sum(total) } } }
  - { id: out, kind: file, input: w, with: { path: out.jsonl } }
