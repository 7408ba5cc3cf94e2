# Counts words with a spout and two bolts written in Python, on pystorm.
#
#   storm-node run examples/python/topology.yaml
#   storm-node submit examples/python/topology.yaml && storm-node logs python-words -f
name: python-words
config:
  topology.workers: 2
  topology.environment: { PYTHONPATH: deps }

# Runs in resources/, once on each node.
setup: [python3, -m, pip, install, --quiet, --upgrade, --target, deps, -r, requirements.txt]

spouts:
  - id: sentences
    kind: shell
    with: { command: [python3, sentences.py] }
    outputs: [sentence]

bolts:
  - id: split
    kind: shell
    with: { command: [python3, split.py] }
    parallelism: 2
    outputs: [word]
  - id: count
    kind: shell
    with: { command: [python3, count.py] }
    parallelism: 2
    outputs: [word, count]
    config: { topology.tick.tuple.freq.secs: 1 }
  - { id: show, kind: stdout }

streams:
  - { from: sentences, to: split, grouping: { type: SHUFFLE } }
  - { from: split, to: count, grouping: { type: FIELDS, args: [word] } }
  - { from: count, to: show, grouping: { type: GLOBAL } }
