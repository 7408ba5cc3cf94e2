-- For PostgreSQL, MySQL and MariaDB. Times are UTC.
CREATE TABLE seller_minutes (
    seller       varchar(100)   NOT NULL,
    window_start timestamp      NOT NULL,
    window_end   timestamp      NOT NULL,
    orders       bigint         NOT NULL,
    revenue      decimal(20, 2) NOT NULL,
    PRIMARY KEY (seller, window_start)
);
