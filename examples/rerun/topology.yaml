# Reads one day of the topic `orders` again, and counts its orders for each shop and hour.
#
# It leaves the live job's consumer group alone. On a cluster it finishes by itself and frees its slots.
# Give every node the secret KAFKA_CLIENT_SECRET, and make the topic `hourly-orders`. The orders are
# those of the example `daily-sales`.
name: rerun
guarantee: exactly-once
config:
  topology.workers: 3

spouts:
  - id: orders
    kind: kafka
    parallelism: 2
    outputs: [shop, at]
    with:
      <<: &kafka
        brokers: localhost:9092
        sasl:
          mechanism: oauthbearer
          token_url: http://localhost:8180/token
          client_id: app
          client_secret: ${secret:KAFKA_CLIENT_SECRET}
      topics: orders
      group: sales
      format: avro
      registry: { url: "http://localhost:8081" }
      start: 2026-03-01T00:00:00Z
      end: 2026-03-02T00:00:00Z

bolts:
  - id: hours
    kind: window
    parallelism: 3
    input: orders
    with: { by: [shop], time: at, size: 1h, aggregates: { orders: count } }

  - id: counts
    kind: kafka
    input: hours
    with: { <<: *kafka, topic: hourly-orders, key: shop }
