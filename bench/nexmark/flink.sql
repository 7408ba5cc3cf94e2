-- Nexmark's queries in Flink SQL. A line `-- NAME:` starts each query.

CREATE TABLE person (
  id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, state STRING,
  date_time BIGINT, extra STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/person', 'format' = 'json');

CREATE TABLE auction (
  id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT,
  date_time BIGINT, expires BIGINT, seller BIGINT, category BIGINT, extra STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/auction', 'format' = 'json');

CREATE TABLE bid (
  auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, date_time BIGINT, extra STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/bid', 'format' = 'json');

-- Only the queries that need a watermark pay for one.
CREATE TABLE timed_person (
  ts AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
) LIKE person;

CREATE TABLE timed_auction (
  ts AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
) LIKE auction;

CREATE TABLE timed_bid (
  ts AS TO_TIMESTAMP_LTZ(date_time, 3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
) LIKE bid;

CREATE VIEW clocked_bid AS SELECT bidder, PROCTIME() AS ts FROM bid;

CREATE VIEW ranked_bid AS
SELECT *, DATE_FORMAT(TO_TIMESTAMP_LTZ(date_time, 3), 'yyyy-MM-dd') AS `day`,
  price < 10000 AS is_low, price >= 10000 AND price < 1000000 AS is_middle, price >= 1000000 AS is_high
FROM bid;

CREATE VIEW valid_bid AS
SELECT a.*, b.bidder, b.price, b.date_time AS bid_date_time, b.extra AS bid_extra
FROM auction a JOIN bid b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires;

CREATE TEMPORARY FUNCTION count_char AS 'peers.SqlFunctions$CountChar';

CREATE TEMPORARY FUNCTION side_value AS 'peers.SqlFunctions$SideValue';

-- q0:
SELECT auction, bidder, price, date_time, extra FROM bid;

-- q1:
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid;

-- q2:
SELECT auction, price FROM bid WHERE MOD(auction, 123) = 0;

-- q3:
SET 'table.exec.mini-batch.enabled' = 'false';
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca');

-- q4:
SELECT category, AVG(CAST(price AS DOUBLE)) AS average
FROM (SELECT category, MAX(price) AS price FROM valid_bid GROUP BY id, category)
GROUP BY category;

-- q5:
WITH counts AS (
  SELECT auction, COUNT(*) AS num, window_start, window_end
  FROM HOP(TABLE timed_bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND)
  GROUP BY auction, window_start, window_end
), most AS (
  SELECT MAX(num) AS num, window_start, window_end FROM counts GROUP BY window_start, window_end
)
SELECT c.auction, c.num, c.window_start
FROM counts c JOIN most m ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.num >= m.num;

-- q6:
WITH sales AS (
  SELECT id, seller, expires, MAX(price) AS price FROM valid_bid GROUP BY id, seller, expires
), numbered AS (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS age FROM sales
)
SELECT seller, AVG(CAST(price AS DOUBLE)) AS average FROM numbered WHERE age <= 10 GROUP BY seller;

-- q7:
WITH highest AS (
  SELECT MAX(price) AS price, window_time
  FROM TUMBLE(TABLE timed_bid, DESCRIPTOR(ts), INTERVAL '10' SECOND)
  GROUP BY window_start, window_end, window_time
)
SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
FROM timed_bid b JOIN highest h
ON b.price = h.price AND b.ts BETWEEN h.window_time - INTERVAL '9.999' SECOND AND h.window_time + INTERVAL '0.001' SECOND;

-- q8:
WITH people AS (
  SELECT id, name, window_start, window_end
  FROM TUMBLE(TABLE timed_person, DESCRIPTOR(ts), INTERVAL '10' SECOND)
  GROUP BY id, name, window_start, window_end
), sellers AS (
  SELECT seller, window_start, window_end
  FROM TUMBLE(TABLE timed_auction, DESCRIPTOR(ts), INTERVAL '10' SECOND)
  GROUP BY seller, window_start, window_end
)
SELECT p.id, p.name, p.window_start
FROM people p JOIN sellers s ON p.id = s.seller AND p.window_start = s.window_start AND p.window_end = s.window_end;

-- q9:
SELECT id, item_name, description, initial_bid, reserve, date_time, expires, seller, category, extra,
  bidder, price, bid_date_time, bid_extra
FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY price DESC, bid_date_time, bid_extra) AS place
  FROM valid_bid
)
WHERE place <= 1;

-- q10:
SELECT auction, bidder, price, date_time, extra,
  DATE_FORMAT(TO_TIMESTAMP_LTZ(date_time, 3), 'yyyy-MM-dd') AS dt,
  DATE_FORMAT(TO_TIMESTAMP_LTZ(date_time, 3), 'HHmm') AS hm
FROM bid;

-- q11:
SELECT bidder, COUNT(*) AS bid_count,
  SESSION_START(ts, INTERVAL '10' SECOND) AS window_start, SESSION_END(ts, INTERVAL '10' SECOND) AS window_end
FROM timed_bid GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND);

-- q12:
SELECT bidder, COUNT(*) AS bid_count, window_start, window_end
FROM TUMBLE(TABLE clocked_bid, DESCRIPTOR(ts), INTERVAL '10' SECOND)
GROUP BY bidder, window_start, window_end;

-- q13:
SELECT auction, bidder, price, date_time, side_value('${input}/side', MOD(auction, 10000)) AS `value` FROM bid;

-- q14:
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN `hour` BETWEEN 8 AND 18 THEN 'dayTime'
    WHEN `hour` <= 6 OR `hour` >= 20 THEN 'nightTime' ELSE 'otherTime' END AS time_type,
  date_time, extra, count_char(extra, 'c') AS c_counts
FROM (SELECT *, HOUR(TO_TIMESTAMP_LTZ(date_time, 3)) AS `hour` FROM bid)
WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- q15:
SELECT `day`,
  COUNT(*) AS total_bids, COUNT(*) FILTER (WHERE is_low) AS rank1_bids,
  COUNT(*) FILTER (WHERE is_middle) AS rank2_bids, COUNT(*) FILTER (WHERE is_high) AS rank3_bids,
  COUNT(DISTINCT bidder) AS total_bidders, COUNT(DISTINCT bidder) FILTER (WHERE is_low) AS rank1_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE is_middle) AS rank2_bidders, COUNT(DISTINCT bidder) FILTER (WHERE is_high) AS rank3_bidders,
  COUNT(DISTINCT auction) AS total_auctions, COUNT(DISTINCT auction) FILTER (WHERE is_low) AS rank1_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE is_middle) AS rank2_auctions, COUNT(DISTINCT auction) FILTER (WHERE is_high) AS rank3_auctions
FROM ranked_bid GROUP BY `day`;

-- q16:
SELECT channel, `day`, MAX(DATE_FORMAT(TO_TIMESTAMP_LTZ(date_time, 3), 'HH:mm')) AS `minute`,
  COUNT(*) AS total_bids, COUNT(*) FILTER (WHERE is_low) AS rank1_bids,
  COUNT(*) FILTER (WHERE is_middle) AS rank2_bids, COUNT(*) FILTER (WHERE is_high) AS rank3_bids,
  COUNT(DISTINCT bidder) AS total_bidders, COUNT(DISTINCT bidder) FILTER (WHERE is_low) AS rank1_bidders,
  COUNT(DISTINCT bidder) FILTER (WHERE is_middle) AS rank2_bidders, COUNT(DISTINCT bidder) FILTER (WHERE is_high) AS rank3_bidders,
  COUNT(DISTINCT auction) AS total_auctions, COUNT(DISTINCT auction) FILTER (WHERE is_low) AS rank1_auctions,
  COUNT(DISTINCT auction) FILTER (WHERE is_middle) AS rank2_auctions, COUNT(DISTINCT auction) FILTER (WHERE is_high) AS rank3_auctions
FROM ranked_bid GROUP BY channel, `day`;

-- q17:
SELECT auction, `day`,
  COUNT(*) AS total_bids, COUNT(*) FILTER (WHERE is_low) AS rank1_bids,
  COUNT(*) FILTER (WHERE is_middle) AS rank2_bids, COUNT(*) FILTER (WHERE is_high) AS rank3_bids,
  MIN(price) AS min_price, MAX(price) AS max_price, AVG(CAST(price AS DOUBLE)) AS avg_price, SUM(price) AS sum_price
FROM ranked_bid GROUP BY auction, `day`;

-- q18:
SELECT auction, bidder, price, channel, url, date_time, extra
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) AS age FROM timed_bid)
WHERE age <= 1;

-- q19:
SELECT *
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, date_time, extra) AS rank_number FROM bid)
WHERE rank_number <= 10;

-- q20:
SET 'table.exec.mini-batch.enabled' = 'false';
SELECT b.*, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS auction_date_time,
  a.expires, a.seller, a.category, a.extra AS auction_extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10;

-- q21:
SELECT *
FROM (
  SELECT auction, bidder, price, channel,
    CASE LOWER(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
      ELSE REGEXP_EXTRACT(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
  FROM bid
)
WHERE channel_id IS NOT NULL;

-- q22:
SELECT auction, bidder, price, channel,
  SPLIT_INDEX(url, '/', 3) AS dir1, SPLIT_INDEX(url, '/', 4) AS dir2, SPLIT_INDEX(url, '/', 5) AS dir3
FROM bid;

-- q23:
SET 'table.exec.mini-batch.enabled' = 'false';
SELECT b.bidder, b.price, b.channel, b.url, b.extra,
  p.name, p.email_address, p.credit_card, p.city, p.state, p.extra AS person_extra,
  a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.category, a.extra AS auction_extra
FROM bid b JOIN person p ON p.id = b.bidder JOIN auction a ON a.seller = b.bidder;
