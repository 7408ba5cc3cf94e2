# Counts the words of a text.
#
#   storm-node run examples/wordcount/topology.yaml
#   storm-node submit examples/wordcount/topology.yaml
#
# A word's total is written each time it has changed, so its last line is the final one.
name: wordcount
config:
  topology.workers: 3

spouts:
  # For another text, change `path`: to a file in resources/, which ships to the nodes, or to an
  # absolute path that every node can read.
  - { id: lines, kind: file, with: { path: book.txt } }

bolts:
  - { id: split, kind: split, parallelism: 2, with: { field: line } }
  - { id: count, kind: count, parallelism: 2, with: { by: [word] } }
  # `run` appends to counts.jsonl in the current folder. A cluster appends to
  # DATA_DIR/output/wordcount/counts.jsonl, on the node that runs this bolt.
  - { id: out, kind: file, with: { path: counts.jsonl } }
  # On a cluster, `storm-node logs wordcount` shows what this prints.
  - { id: show, kind: stdout }

streams:
  - { from: lines, to: split, grouping: { type: SHUFFLE } }
  - { from: split, to: count, grouping: { type: FIELDS, args: [word] } }
  - { from: count, to: out, grouping: { type: GLOBAL } }
  - { from: count, to: show, grouping: { type: GLOBAL } }
