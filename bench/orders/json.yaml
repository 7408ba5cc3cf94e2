# Each seller's revenue in each minute.
name: revenue
spouts:
  - { id: in, kind: file, outputs: [seller, quantity, amount, country, status, at],
      with: { path: orders.jsonl, format: jsonl, types: { amount: decimal, at: timestamp } } }
bolts:
  - { id: paid, kind: filter, input: in, with: { when: 'status == "paid" && country != "JP"' } }
  - { id: gross, kind: map, input: paid, with: { keep: [seller, at], set: { total: amount * quantity } } }
  - { id: w, kind: window, input: gross, with: { by: [seller], time: at, size: 1m, aggregates: { n: count, revenue: sum(total) } } }
  - { id: out, kind: file, input: w, with: { path: out.jsonl } }
