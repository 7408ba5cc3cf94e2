-- The right results of Nexmark's queries. A line `-- NAME:` starts each query.
--
-- An engine's rows must be those of the query, in any order. Where a result has no single right
-- form, the query under `-- NAME compared:` is first applied to both. It reads the table `result`,
-- whose column `line` numbers the rows in the order in which they were written.

-- Only the streams that a query reads are there. The view of any other has no columns.
CREATE MACRO records(stream, types) AS TABLE
FROM read_json('${input}/' || stream || '/*.jsonl', format = 'newline_delimited', columns = types, allow_empty = true);

CREATE VIEW person AS FROM records('person', {
  id: 'BIGINT', name: 'VARCHAR', email_address: 'VARCHAR', credit_card: 'VARCHAR', city: 'VARCHAR',
  state: 'VARCHAR', date_time: 'BIGINT', extra: 'VARCHAR'});

CREATE VIEW auction AS FROM records('auction', {
  id: 'BIGINT', item_name: 'VARCHAR', description: 'VARCHAR', initial_bid: 'BIGINT', reserve: 'BIGINT',
  date_time: 'BIGINT', expires: 'BIGINT', seller: 'BIGINT', category: 'BIGINT', extra: 'VARCHAR'});

CREATE VIEW bid AS FROM records('bid', {
  auction: 'BIGINT', bidder: 'BIGINT', price: 'BIGINT', channel: 'VARCHAR', url: 'VARCHAR',
  date_time: 'BIGINT', extra: 'VARCHAR'});

CREATE MACRO winners(auctions, bids) AS TABLE
SELECT a.*, b.bidder, b.price, b.date_time AS bid_date_time, b.extra AS bid_extra
FROM query_table(auctions) a JOIN query_table(bids) b
ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time, b.extra) = 1;

CREATE MACRO ranked(bids) AS TABLE
SELECT *, strftime(epoch_ms(date_time), '%Y-%m-%d') AS day,
  CASE WHEN price < 10000 THEN 1 WHEN price < 1000000 THEN 2 ELSE 3 END AS rank
FROM query_table(bids);

CREATE MACRO round_down(ms, size) AS ms // size * size;

-- q0:
SELECT auction, bidder, price, date_time, extra FROM bid;

-- q1:
SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM bid;

-- q2:
SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- q3:
SELECT p.name, p.city, p.state, a.id
FROM auction a JOIN person p ON a.seller = p.id
WHERE a.category = 10 AND p.state IN ('or', 'id', 'ca');

-- q4:
SELECT category, sum(price)::DOUBLE / count(*) AS average FROM winners(auction, bid) GROUP BY category;

-- q4 compared:
SELECT category, arg_max(average, line) FROM result GROUP BY category;

-- q5:
SELECT auction, count(*) AS num, epoch_ms(round_down(date_time, 2000) - 2000 * slides) AS window_start
FROM bid, range(5) AS earlier(slides)
GROUP BY auction, window_start
QUALIFY num = max(num) OVER (PARTITION BY window_start);

-- q6:
SELECT seller, sum(price)::DOUBLE / count(*) AS average
FROM (FROM winners(auction, bid) QUALIFY row_number() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) <= 10)
GROUP BY seller;

-- q6 compared:
SELECT seller, arg_max(average, line) FROM result GROUP BY seller;

-- q7:
SELECT auction, bidder, price, date_time, extra
FROM bid JOIN (SELECT round_down(date_time, 10000) AS start, max(price) AS highest FROM bid GROUP BY start)
ON price = highest AND date_time BETWEEN start AND start + 10000;

-- q8:
SELECT DISTINCT p.id, p.name, epoch_ms(round_down(p.date_time, 10000)) AS window_start
FROM person p JOIN auction a
ON p.id = a.seller AND round_down(p.date_time, 10000) = round_down(a.date_time, 10000);

-- q9:
FROM winners(auction, bid);

-- q9 compared:
SELECT * EXCLUDE line FROM result QUALIFY line = max(line) OVER (PARTITION BY id);

-- q10:
SELECT auction, bidder, price, date_time, extra,
  strftime(epoch_ms(date_time), '%Y-%m-%d') AS dt, strftime(epoch_ms(date_time), '%H%M') AS hm
FROM bid;

-- q11:
WITH gaps AS (
  SELECT bidder, date_time, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
  FROM bid
), sessions AS (
  SELECT *, count(*) FILTER (gap >= 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session FROM gaps
)
SELECT bidder, count(*) AS bid_count,
  epoch_ms(min(date_time)) AS window_start, epoch_ms(max(date_time) + 10000) AS window_end
FROM sessions GROUP BY bidder, session;

-- q11 compared:
-- Flink joins two sessions if one starts just as the other ends, and we do not.
WITH gaps AS (
  SELECT *, window_start <> lag(window_end) OVER (PARTITION BY bidder ORDER BY window_start) AS is_apart FROM result
), sessions AS (
  SELECT *, count(*) FILTER (is_apart) OVER (PARTITION BY bidder ORDER BY window_start) AS session FROM gaps
)
SELECT bidder, sum(bid_count), min(window_start), max(window_end) FROM sessions GROUP BY bidder, session;

-- q12:
SELECT bidder, count(*) AS bid_count FROM bid GROUP BY bidder;

-- q12 compared:
SELECT bidder, sum(bid_count) FROM result GROUP BY bidder;

-- q13:
SELECT auction, bidder, price, date_time, value
FROM bid JOIN records('side', {key: 'BIGINT', value: 'VARCHAR'}) ON auction % 10000 = key;

-- q14:
SELECT auction, bidder, 0.908 * price AS price,
  CASE WHEN hour(epoch_ms(date_time)) BETWEEN 8 AND 18 THEN 'dayTime'
    WHEN hour(epoch_ms(date_time)) IN (7, 19) THEN 'otherTime' ELSE 'nightTime' END AS time_type,
  date_time, extra, length(extra) - length(replace(extra, 'c', '')) AS c_counts
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;

-- q15:
SELECT day,
  count(*) AS total_bids, count(*) FILTER (rank = 1) AS rank1_bids,
  count(*) FILTER (rank = 2) AS rank2_bids, count(*) FILTER (rank = 3) AS rank3_bids,
  count(DISTINCT bidder) AS total_bidders, count(DISTINCT bidder) FILTER (rank = 1) AS rank1_bidders,
  count(DISTINCT bidder) FILTER (rank = 2) AS rank2_bidders, count(DISTINCT bidder) FILTER (rank = 3) AS rank3_bidders,
  count(DISTINCT auction) AS total_auctions, count(DISTINCT auction) FILTER (rank = 1) AS rank1_auctions,
  count(DISTINCT auction) FILTER (rank = 2) AS rank2_auctions, count(DISTINCT auction) FILTER (rank = 3) AS rank3_auctions
FROM ranked(bid) GROUP BY day;

-- q15 compared:
SELECT * EXCLUDE line FROM result QUALIFY line = max(line) OVER (PARTITION BY day);

-- q16:
SELECT channel, day, max(strftime(epoch_ms(date_time), '%H:%M')) AS minute,
  count(*) AS total_bids, count(*) FILTER (rank = 1) AS rank1_bids,
  count(*) FILTER (rank = 2) AS rank2_bids, count(*) FILTER (rank = 3) AS rank3_bids,
  count(DISTINCT bidder) AS total_bidders, count(DISTINCT bidder) FILTER (rank = 1) AS rank1_bidders,
  count(DISTINCT bidder) FILTER (rank = 2) AS rank2_bidders, count(DISTINCT bidder) FILTER (rank = 3) AS rank3_bidders,
  count(DISTINCT auction) AS total_auctions, count(DISTINCT auction) FILTER (rank = 1) AS rank1_auctions,
  count(DISTINCT auction) FILTER (rank = 2) AS rank2_auctions, count(DISTINCT auction) FILTER (rank = 3) AS rank3_auctions
FROM ranked(bid) GROUP BY channel, day;

-- q16 compared:
SELECT * EXCLUDE line FROM result QUALIFY line = max(line) OVER (PARTITION BY channel, day);

-- q17:
SELECT auction, day,
  count(*) AS total_bids, count(*) FILTER (rank = 1) AS rank1_bids,
  count(*) FILTER (rank = 2) AS rank2_bids, count(*) FILTER (rank = 3) AS rank3_bids,
  min(price) AS min_price, max(price) AS max_price,
  sum(price)::DOUBLE / count(*) AS avg_price, sum(price)::BIGINT AS sum_price
FROM ranked(bid) GROUP BY auction, day;

-- q17 compared:
SELECT * EXCLUDE line FROM result QUALIFY line = max(line) OVER (PARTITION BY auction, day);

-- q18:
FROM bid QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY date_time DESC) = 1;

-- q18 compared:
-- Of several bids in one millisecond, any may be the last.
SELECT bidder, auction, date_time
FROM (FROM result QUALIFY line = max(line) OVER (PARTITION BY bidder, auction))
SEMI JOIN bid USING (auction, bidder, price, channel, url, date_time, extra);

-- q19:
SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, date_time, extra) AS rank_number
FROM bid QUALIFY rank_number <= 10;

-- q19 compared:
SELECT * EXCLUDE line FROM result QUALIFY line = max(line) OVER (PARTITION BY auction, rank_number);

-- q20:
SELECT b.*, a.item_name, a.description, a.initial_bid, a.reserve, a.date_time AS auction_date_time,
  a.expires, a.seller, a.category, a.extra AS auction_extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10;

-- q21:
SELECT auction, bidder, price, channel,
  CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
    ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
FROM bid
WHERE regexp_matches(url, '(&|^)channel_id=') OR lower(channel) IN ('apple', 'google', 'facebook', 'baidu');

-- q22:
SELECT auction, bidder, price, channel,
  split_part(url, '/', 4) AS dir1, split_part(url, '/', 5) AS dir2, split_part(url, '/', 6) AS dir3
FROM bid;

-- q23:
SELECT b.bidder, b.price, b.channel, b.url, b.extra,
  p.name, p.email_address, p.credit_card, p.city, p.state, p.extra AS person_extra,
  a.item_name, a.description, a.initial_bid, a.reserve, a.date_time, a.expires, a.category, a.extra AS auction_extra
FROM bid b JOIN person p ON p.id = b.bidder JOIN auction a ON a.seller = b.bidder;
