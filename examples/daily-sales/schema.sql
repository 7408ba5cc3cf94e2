-- For PostgreSQL. A zone is a name such as Europe/Berlin.
CREATE TABLE products (
    sku    text PRIMARY KEY,
    seller text NOT NULL,
    zone   text NOT NULL
);

CREATE TABLE daily_sales (
    seller  text           NOT NULL,
    day     date           NOT NULL,
    items   bigint         NOT NULL,
    revenue decimal(20, 2) NOT NULL,
    PRIMARY KEY (seller, day)
);
