# Archives clicks from Kafka to object storage, as Parquet in a folder for each hour, each click once.
#
# Give every node the secret S3_SECRET_KEY. A click is
#   {"id": 17, "user": "ann", "page": "/tea", "referrer": null, "at": "2026-03-01T09:30:12Z"}
#
# DuckDB reads the archive, with `dt` and `hr` as columns:
#   SELECT dt, hr, count(*) FROM 's3://lake/clicks/*/*/*.parquet' GROUP BY ALL;
name: clicks
guarantee: exactly-once
config:
  topology.workers: 3

spouts:
  - id: clicks
    kind: kafka
    parallelism: 3
    outputs: [id, user, page, referrer, at]
    with:
      brokers: localhost:9092
      topics: clicks
      format: json
      types: { id: integer, user: text, page: text, referrer: text, at: timestamp }
      optional: [referrer]

bolts:
  - id: archive
    kind: file
    parallelism: 3
    input: clicks
    with:
      path: "s3://lake/clicks/dt={at:%Y-%m-%d}/hr={at:%H}"
      format: parquet
      compression: zstd
      # A longer age gives fewer and larger files, and shows each click later.
      roll: { size: 128MB, age: 1m }
      s3:
        endpoint: http://localhost:9000
        access_key_id: app
        secret_access_key: ${secret:S3_SECRET_KEY}
