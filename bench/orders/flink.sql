-- The jobs of this folder in Flink SQL. A line `-- NAME:` starts each query.

CREATE TABLE json_orders (
  seller STRING, quantity INT, amount DECIMAL(9, 2), country STRING, status STRING, `at` TIMESTAMP_LTZ(3),
  WATERMARK FOR `at` AS `at` - INTERVAL '4' SECOND
) WITH (
  'connector' = 'filesystem', 'path' = '${input}/orders.jsonl',
  'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'
);

CREATE VIEW paid_json AS SELECT * FROM json_orders WHERE status = 'paid' AND country <> 'JP';

CREATE TEMPORARY FUNCTION parse_instant AS 'peers.SqlFunctions$ParseInstant';

-- The format reads no timestamp with a `T` in it. It cannot skip a header, whose quantity it makes null.
CREATE TABLE csv_orders (
  id STRING, seller STRING, item STRING, quantity INT, amount DECIMAL(9, 2), currency STRING,
  country STRING, status STRING, at_text STRING,
  `at` AS TO_TIMESTAMP_LTZ(CASE WHEN quantity IS NULL THEN 0 ELSE parse_instant(at_text) END, 3),
  WATERMARK FOR `at` AS `at` - INTERVAL '4' SECOND
) WITH (
  'connector' = 'filesystem', 'path' = '${input}/orders.csv',
  'format' = 'csv', 'csv.ignore-parse-errors' = 'true'
);

CREATE VIEW paid_csv AS SELECT * FROM csv_orders WHERE status = 'paid' AND country <> 'JP';

-- json:
SELECT seller, window_start, window_end, COUNT(*) AS n, SUM(amount * quantity) AS revenue
FROM TUMBLE(TABLE paid_json, DESCRIPTOR(`at`), INTERVAL '1' MINUTE)
GROUP BY seller, window_start, window_end;

-- csv:
SELECT seller, window_start, window_end, COUNT(*) AS n, SUM(amount * quantity) AS revenue
FROM TUMBLE(TABLE paid_csv, DESCRIPTOR(`at`), INTERVAL '1' MINUTE)
GROUP BY seller, window_start, window_end;
