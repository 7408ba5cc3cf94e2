-- The right results of the YAML files in this folder. A line `-- NAME:` starts each query.

CREATE VIEW json_orders AS FROM read_json('${input}/orders.jsonl', format = 'newline_delimited', columns = {
  id: 'BIGINT', seller: 'VARCHAR', item: 'VARCHAR', quantity: 'INTEGER', amount: 'DECIMAL(9, 2)',
  currency: 'VARCHAR', country: 'VARCHAR', status: 'VARCHAR', "at": 'TIMESTAMP'});

CREATE VIEW csv_orders AS FROM read_csv('${input}/orders.csv', auto_detect = false, header = true, columns = {
  id: 'BIGINT', seller: 'VARCHAR', item: 'VARCHAR', quantity: 'INTEGER', amount: 'DECIMAL(9, 2)',
  currency: 'VARCHAR', country: 'VARCHAR', status: 'VARCHAR', "at": 'TIMESTAMP'});

CREATE MACRO revenue(orders) AS TABLE
SELECT seller, time_bucket(INTERVAL 1 MINUTE, "at") AS window_start,
  window_start + INTERVAL 1 MINUTE AS window_end, count(*) AS n, sum(amount * quantity) AS revenue
FROM query_table(orders)
WHERE status = 'paid' AND country <> 'JP'
GROUP BY seller, window_start;

-- json:
FROM revenue('json_orders');

-- csv:
FROM revenue('csv_orders');

-- parquet:
FROM json_orders;
