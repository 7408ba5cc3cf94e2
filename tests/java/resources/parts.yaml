components:
  - { id: first, className: flux.Label$Part, constructorArgs: ["${part}"] }
  - { id: second, className: flux.Label$Part, constructorArgs: [from the jar] }
