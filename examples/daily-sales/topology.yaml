# Sums the items of orders for each seller's local day. The orders are Avro, from Kafka behind OAuth.
# Each item's seller comes from a table that may change. The running totals are upserted, and written
# back to Kafka as Avro.
#
# Make the tables with schema.sql and the topic `daily-sales`, and give every node the secrets
# KAFKA_CLIENT_SECRET and DATABASE_PASSWORD. An order has the schema in order.avsc.
name: daily-sales
guarantee: exactly-once
config:
  topology.workers: 3

spouts:
  - id: orders
    kind: kafka
    parallelism: 2
    outputs: [items, at]
    with:
      <<: &kafka
        brokers: localhost:9092
        sasl:
          mechanism: oauthbearer
          token_url: http://localhost:8180/token
          client_id: app
          client_secret: ${secret:KAFKA_CLIENT_SECRET}
        format: avro
        registry: { url: "http://localhost:8081" }
      topics: orders
      group: sales

bolts:
  - id: items
    kind: explode
    parallelism: 2
    input: orders
    with: { field: items, as: item }

  - id: products
    kind: lookup
    parallelism: 2
    input: items
    with:
      <<: &database
        url: postgres://app@localhost/shop
        password: ${secret:DATABASE_PASSWORD}
      table: products
      key: { sku: item.sku }
      columns: [seller, zone]
      cache: 30s

  - id: sales
    kind: map
    parallelism: 2
    input: products
    with:
      keep: [seller]
      set:
        day: formatTime(at, "%Y-%m-%d", zone)
        amount: item.price * item.quantity

  - id: totals
    kind: aggregate
    parallelism: 3
    input: sales
    with:
      by: [seller, day]
      aggregates: { items: count, revenue: sum(amount) }

  - id: table
    kind: sql
    input: totals
    with: { <<: *database, table: daily_sales, key: [seller, day] }

  - id: topic
    kind: kafka
    input: totals
    with: { <<: *kafka, topic: daily-sales, schema: daily-sales.avsc, key: seller }
