//! `lookup` against real servers. The stories for SQL run on the servers that the sink's tests start.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use storm_connectors::LookupOptions;
use storm_connectors::kind::{Kind, Place};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Next, Result, Spout, SpoutCollector, TopologyBuilder, Value};
use storm_servers::{PASSWORD, Redis, Server, Sql};

use crate::services::run_with_clock;
use crate::{shown, with};

/// Batches start at one tuple and grow with the pace, so each bolt first gets this many null keys.
const WARM_UP: usize = 200;

/// A spout that emits what a test gives it.
#[derive(Clone, Default)]
struct Queue(Arc<Mutex<VecDeque<Vec<Value>>>>);

impl Spout for Queue {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        let Some(row) = self.0.lock().unwrap().pop_front() else { return Ok(Next::Idle) };
        out.emit_tracked((), row);
        Ok(Next::More)
    }
}

/// A running `lookup` of tuples with the fields `a` and `b`.
struct Running {
    harness: TopologyHarness,
    queue: Queue,
}

fn options(url: &str, mut options: serde_json::Value) -> LookupOptions {
    options["url"] = url.into();
    options["password"] = PASSWORD.into();
    with(options)
}

impl Running {
    fn new(url: &str, given: serde_json::Value) -> Self {
        let added = given["columns"].as_array().map_or(1, Vec::len);
        let queue = Queue::default();
        let spout = queue.clone();
        let mut topology = TopologyBuilder::new("lookup");
        topology.spout("rows", move || spout.clone()).outputs(["a", "b"]);
        let bolt = options(url, given).add_to(&mut topology, "lookup").unwrap();
        bolt.outputs((0..2 + added).map(|at| format!("f{at}"))).shuffle_grouping("rows");
        let mut running = Self { harness: TopologyHarness::new(topology), queue };
        running.send(&json!(vec![(); WARM_UP]).to_string());
        running.harness.run_until(|harness| harness.metric("lookup", "missing") == WARM_UP as f64);
        running.harness.drain("lookup");
        running
    }

    /// Sends each key, which is one value or a list of two.
    fn send(&mut self, keys: &str) -> usize {
        let keys: Vec<Value> = serde_json::from_str(keys).unwrap();
        let rows = keys.iter().map(|key| match key {
            Value::List(pair) => pair.clone(),
            lone => vec![lone.clone(), Value::Null],
        });
        self.queue.0.lock().unwrap().extend(rows);
        keys.len()
    }

    /// Waits for so many outcomes. Each is the added values as JSON, or the cause of a reject.
    fn take(&mut self, count: usize) -> Vec<String> {
        let mut tuples = Vec::new();
        run_with_clock(&mut self.harness, |harness| {
            tuples.extend(harness.drain("lookup"));
            tuples.len() >= count
        });
        let outcome = |tuple: &storm_runtime::OwnedTuple| match tuple.stream() {
            "default" => Vec::from_iter(tuple.values().skip(2).map(|it| it.to_string())).join(" "),
            _ => tuple.get(1).unwrap(),
        };
        tuples.iter().map(outcome).collect()
    }

    fn ask(&mut self, keys: &str) -> Vec<String> {
        let count = self.send(keys);
        self.take(count)
    }

    fn metric(&mut self, name: &str) -> f64 {
        self.harness.metric("lookup", name)
    }
}

pub fn sql_story(server: &Sql) {
    every_type_of_column_arrives_exactly(server);
    keys_match_as_the_server_matches_them(server);
    a_tuple_with_no_row_or_several_is_accounted_for(server);
    server.query("CREATE TABLE prices (a int PRIMARY KEY, price int)");
    let rows: Vec<_> = (0..500).map(|key| format!("({key}, {})", key * 2)).collect();
    server.query(&format!("INSERT INTO prices VALUES {}", rows.join(", ")));
    let prices = json!({ "table": "prices", "key": "a", "columns": ["price"] });
    rows_come_in_batches_and_in_order_and_are_cached(server);
    a_check_names_what_is_wrong(server, &prices);
    if server.is_postgres {
        rows_for_which_a_request_has_no_room_are_read_alone(server);
    }
    an_outage_is_waited_out(server, &server.url(), prices.clone(), "[1, 2]", ["2", "4"]);

    let mut lookup = Running::new(&server.url(), prices);
    assert_eq!(lookup.ask("[1]"), ["2"]);
    server.query(match server.is_postgres {
        true => "ALTER TABLE prices ALTER a TYPE text, ALTER price TYPE numeric(9, 1)",
        false => "ALTER TABLE prices MODIFY a varchar(9), MODIFY price decimal(9, 1)",
    });
    server.query("INSERT INTO prices VALUES ('x', 3)");
    assert_eq!(lookup.ask(r#"["x"]"#), ["3.0"]);
}

fn every_type_of_column_arrives_exactly(server: &Sql) {
    let mut cases = vec![
        ("bigint", "-9223372036854775808", "Int(-9223372036854775808)"),
        ("decimal(40, 2)", "12345678901234567890123456789.10", "12345678901234567890123456789.10"),
        ("decimal(5)", "7", r#"Decimal(Decimal("7"))"#),
        ("float(24)", "0.1", "Float(0.1)"),
        ("double precision", "3", "Float(3.0)"),
        ("char(5)", "'ab'", r#""ab""#),
        ("text", "' é🌩\"'' '", r#"" é🌩\"' ""#),
        ("date", "'2026-03-25'", r#""2026-03-25""#),
        ("time(3)", "'14:05:00.25'", r#""14:05:00.25""#),
        ("json", r#"'{"a": [1, null], "b": 2.5}'"#, r#"{"a":[1,null],"b":2.5}"#),
        ("int", "NULL", "Null"),
    ];
    let at = "Timestamp(Timestamp(1774447500000001))";
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let [id_in_sql, id_in_json] = [format!("'{id}'"), format!("{id:?}")];
    if server.is_postgres {
        server.query("CREATE DOMAIN amount AS numeric; CREATE TYPE item AS (n amount, raw bytea)");
        cases.extend([
            ("timestamptz", "'2026-03-25 16:05:00.000001+02'", at),
            ("timestamp", "'2026-03-25 14:05:00.000001'", at),
            ("timestamp", "'9999-12-31 23:59:59'", r#""9999-12-31T23:59:59Z""#),
            ("timestamptz", "'infinity'", r#""infinity""#),
            ("boolean", "true", "Bool(true)"),
            ("numeric", "'NaN'", "Float(NaN)"),
            ("money", "1234.5", "1234.50"),
            ("uuid", &id_in_sql, &id_in_json),
            ("bytea", r"'\x00ff'", "Bytes([0, 255])"),
            ("jsonb", r#"'{"n": 12345678901234567890.10}'"#, r#"{"n":12345678901234567890.10}"#),
            ("float8[]", "'{{1, NULL}, {2, 3}}'", "[[1.0,null],[2.0,3.0]]"),
            ("item[]", r"ARRAY[ROW(1.50, '\xff')::item]", r#"[{"n":1.50,"raw":"/w=="}]"#),
            ("inet", "'10.0.0.1'", r#""10.0.0.1""#),
            ("interval", "'1 day 2 hours'", r#""1 day 02:00:00""#),
        ]);
    } else {
        cases.extend([
            ("timestamp(6) NULL", "'2026-03-25 14:05:00.000001'", at),
            ("datetime(6)", "'2026-03-25 14:05:00.000001'", at),
            ("time", "'-100:00:01'", r#""-100:00:01""#),
            ("bigint unsigned", "18446744073709551615", "18446744073709551615"),
            ("bit(12)", "b'100000001'", "Int(257)"),
            ("year", "2026", "Int(2026)"),
            ("blob", "x'00ff'", "Bytes([0, 255])"),
            ("enum('a', 'b')", "'b'", r#""b""#),
            ("varchar(4) CHARACTER SET latin1", "'é'", r#""é""#),
            ("varchar(4) COLLATE utf8mb4_bin", "'é'", r#""é""#),
        ]);
    }
    let columns: Vec<_> = (0..cases.len()).map(|at| format!("c{at}")).collect();
    let types = columns.iter().zip(&cases).map(|(name, (kind, ..))| format!("{name} {kind}"));
    server.query(&format!(
        "CREATE TABLE every_type (a int, {}); INSERT INTO every_type VALUES (1, {})",
        Vec::from_iter(types).join(", "),
        Vec::from_iter(cases.iter().map(|case| case.1)).join(", ")
    ));
    let (user, login) = match server.is_postgres {
        true => ("reader", "PASSWORD"),
        false => ("reader@'127.0.0.1'", "IDENTIFIED BY"),
    };
    server.administer(&format!(
        "CREATE USER {user} {login} '{PASSWORD}'; GRANT SELECT ON every_type TO {user}"
    ));
    let url = server.url().replace("//app@", "//reader@");
    let forbidden =
        options(&url, json!({ "table": "totals", "key": "seller", "columns": "total" }));
    assert!(check(server, &forbidden).unwrap_err().contains("denied"));
    let given = json!({ "table": "every_type", "key": "a", "columns": columns });
    let mut lookup = Running::new(&url, given);
    lookup.send("[1]");
    let mut tuples = Vec::new();
    run_with_clock(&mut lookup.harness, |harness| {
        tuples = harness.drain("lookup");
        !tuples.is_empty()
    });
    assert_eq!(tuples[0].stream(), "default", "{:?}", shown(tuples.clone()));
    for (value, (kind, _, expected)) in tuples[0].values().skip(2).map(Value::from).zip(cases) {
        let spellings = [value.to_string(), format!("{value:?}")];
        assert!(spellings.iter().any(|it| it == expected), "{kind}: {value:?}");
    }
}

fn keys_match_as_the_server_matches_them(server: &Sql) {
    // Each case has a type, its one value, the keys that match that, and some that do not.
    let mut cases = vec![
        ("int", "0", r#"[0, "0", 0.0, "000", "0.00"]"#, r#"["abc", "0x", "", 0.4, 1e30, null]"#),
        ("bigint", "9007199254740993", r#"["9007199254740993"]"#, "[9007199254740992]"),
        (
            "decimal(30, 2)",
            "9007199254740993.10",
            r#"["9007199254740993.1"]"#,
            r#"["9007199254740993.101", "9007199254740993.11"]"#,
        ),
        ("float(24)", "0.1", r#"[0.1, "0.10"]"#, "[0.2, 1e300]"),
        ("varchar(2)", "'10'", r#"[10, "10", 10.0]"#, r#"["010", "100", "1e1", "10\u0000x"]"#),
        (
            "varchar(20)",
            r#"'a'', "{b}"'"#,
            r#"["a', \"{b}\""]"#,
            r#"["' OR ''='", "a%", "\\", "NULL"]"#,
        ),
        (
            "date",
            "'2026-03-25'",
            r#"["2026-03-25", "2026-03-25T02:00:00+02:00"]"#,
            r#"["2026-03-25T10:00:00Z", "today", "2026-02-30"]"#,
        ),
        (
            "timestamp(3)",
            "'2026-03-25 14:05:00'",
            r#"["2026-03-25T16:05:00+02:00", "2026-03-25 14:05", 1774447500]"#,
            r#"["2026-03-25T14:05:00.0001Z", "2026-03-25", "x", "0001-01-01"]"#,
        ),
        ("time", "'00:00:00'", r#"["00:00:00", "00:00"]"#, r#"["noon", "00:61:00"]"#),
        ("boolean", "true", r#"[true, "true", 1]"#, r#"[false, "maybe"]"#),
    ];
    if server.is_postgres {
        server.query(
            "CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false); \
             CREATE TYPE mood AS ENUM ('glad')",
        );
        cases.extend([
            ("char(4)", "'ab'", r#"["ab", "ab  ", "ab      "]"#, r#"["AB", "ab  c"]"#),
            ("text COLLATE anycase", "'Ann'", r#"["ann", "ANN", "Ann"]"#, r#"["Anne"]"#),
            ("mood", "'glad'", r#"["glad"]"#, r#"["sad", "mad", 1]"#),
            ("bytea", r"'\x5c41'", r#"["\\A"]"#, r#"["\\x5c41"]"#),
            (
                "uuid",
                "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
                r#"["A0EEBC999C0B4EF8BB6D6BB9BD380A11"]"#,
                r#"["a0", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11!"]"#,
            ),
        ]);
    } else {
        cases.extend([
            ("char(4) COLLATE utf8mb4_bin", "'ab'", r#"["ab", "ab  "]"#, r#"["AB", "ab  c"]"#),
            ("varchar(9)", "'Änn'", r#"["änn", "ANN", "Änn"]"#, r#"["Anne"]"#),
            ("varchar(9) CHARACTER SET latin1", "'?'", r#"["?"]"#, r#"["🌩", "Ж"]"#),
            ("enum('glad')", "'glad'", r#"["glad"]"#, r#"["sad", 1]"#),
            ("varbinary(4)", "'Ab'", r#"["Ab"]"#, r#"["ab", "Ab "]"#),
            ("bigint unsigned", "18446744073709551615", r#"["18446744073709551615"]"#, "[-1]"),
        ]);
    }
    for (number, (kind, value, matching, others)) in cases.into_iter().enumerate() {
        let table = format!("keyed{number}");
        server.query(&format!(
            "CREATE TABLE {table} (k {kind} PRIMARY KEY, n int); INSERT INTO {table} VALUES ({value}, 7)"
        ));
        let given =
            json!({ "table": table, "key": { "k": "a" }, "columns": "n", "missing": "keep" });
        let mut lookup = Running::new(&server.url(), given);
        let mut expected = vec!["null"; lookup.send(others)];
        expected.extend(vec!["7"; lookup.send(matching)]);
        assert_eq!(lookup.take(expected.len()), expected, "{kind}: {others} {matching}");
        assert_eq!(lookup.metric("requests"), 1.0);
    }
}

fn a_tuple_with_no_row_or_several_is_accounted_for(server: &Sql) {
    server.query(
        "CREATE TABLE stock (shop int, sku varchar(9), n int); \
         INSERT INTO stock VALUES (1, 'a', 10), (1, 'b', 20), (2, 'a', 30), (2, 'c', 1), (2, 'c', 1); \
         CREATE VIEW shares AS SELECT shop, sku, exp(800 / n) > 0 AS fine FROM stock WHERE n <> 20",
    );
    let stock = |missing| {
        let key = json!({ "shop": "a.id", "sku": "b" });
        let given =
            json!({ "table": "stock", "key": key, "columns": { "left": "n" }, "missing": missing });
        Running::new(&server.url(), given)
    };
    let keys = r#"[[{"id": 2}, "b"], [{"id": "1"}, "b"], [{"id": 2}, "c"], [{}, "a"], [{"id": 2}, []], [{"id": 2}, "a"]]"#;
    let outcomes = stock("error").ask(keys);
    let expected = [r#"key "2", "b" has no row"#, "20", "several rows", "no row", "no key", "30"];
    assert!(outcomes.iter().zip(expected).all(|(it, part)| it.contains(part)), "{outcomes:#?}");
    let mut dropping = stock("drop");
    dropping.send(keys);
    assert_eq!(dropping.take(4)[3], "30");
    assert_eq!(dropping.metric("missing"), WARM_UP as f64 + 2.0);

    let given = json!({ "table": "shares", "key": { "shop": "a", "sku": "b" }, "columns": "fine" });
    let outcomes = Running::new(&server.url(), given).ask(r#"[[1, "a"], [2, "c"], [2, "a"]]"#);
    let refused: Vec<_> = outcomes.iter().map(|it| it.contains("cannot be looked up")).collect();
    assert_eq!(refused, [false, true, false], "{outcomes:#?}");
}

fn rows_come_in_batches_and_in_order_and_are_cached(server: &Sql) {
    let given = json!({ "table": "prices", "key": "a", "columns": "price", "cache": "1h", "cache_rows": 400, "missing": "keep" });
    let mut lookup = Running::new(&server.url(), given);
    let keys: Vec<_> = (0..1500).map(|n| n * 7 % 500).collect();
    let prices: Vec<_> = keys.iter().map(|key| (key * 2).to_string()).collect();
    assert_eq!(lookup.ask(&json!(keys).to_string()), prices);
    assert!(lookup.metric("requests") < 50.0);
    assert_eq!(lookup.metric("cache_rows"), 400.0);

    server.query("INSERT INTO prices VALUES (500, 1)");
    assert_eq!(lookup.ask("[500, 501]"), ["1", "null"]);
    server.query("UPDATE prices SET price = 2 WHERE a = 500; INSERT INTO prices VALUES (501, 3)");
    assert_eq!(lookup.ask("[500, 501]"), ["1", "3"]);
    lookup.harness.advance(Duration::from_secs(3600));
    assert_eq!(lookup.ask("[500]"), ["2"]);
}

fn rows_for_which_a_request_has_no_room_are_read_alone(server: &Sql) {
    server.query("CREATE VIEW large AS SELECT a, repeat(a::text, 9 << 20) AS body FROM prices");
    let given = json!({ "table": "large", "key": "a", "columns": "body" });
    let mut lookup = Running::new(&server.url(), given);
    let bodies = lookup.ask("[1, 2, 3, 4, 5]");
    assert_eq!(String::from_iter(bodies.iter().map(|body| &body[1..2])), "12345");
    assert_eq!(lookup.metric("requests"), 2.0);
    server.query("DROP VIEW large");
}

fn check(server: &Server, options: &LookupOptions) -> Result<String, String> {
    options.connect(&Place { inputs: &[], outputs: None }, server.path("").as_ref()).unwrap()
}

fn a_check_names_what_is_wrong(server: &Sql, prices: &serde_json::Value) {
    let changed = |option: &str, value: serde_json::Value| {
        let mut given = prices.clone();
        given["url"] = server.url().into();
        given["password"] = PASSWORD.into();
        given[option] = value;
        check(server, &with(given))
    };
    let passed = changed("tls", json!({ "ca": "tls.crt" })).unwrap();
    assert!(passed.contains("can read table \"prices\""), "{passed}");
    for (option, value, cause) in [
        ("password", json!("hunter2"), "password"),
        ("table", json!("prices; --"), "exist"),
        ("columns", json!("cost\"`"), "cost"),
        ("tls", json!(true), "certificate"),
    ] {
        let told = changed(option, value).unwrap_err();
        assert!(told.contains(cause) && !told.contains("hunter2"), "{told}");
    }
}

fn an_outage_is_waited_out(
    server: &Server,
    url: &str,
    given: serde_json::Value,
    keys: &str,
    rows: [&str; 2],
) {
    let mut lookup = Running::new(url, given);
    assert_eq!(lookup.ask(keys), rows);
    server.kill();
    lookup.send(keys);
    run_with_clock(&mut lookup.harness, |harness| harness.errors("lookup").len() > 1);
    let reason = lookup.harness.errors("lookup").pop().unwrap();
    assert!(
        reason.contains("cannot read") && reason.contains(&server.port.to_string()),
        "{reason}"
    );
    assert_eq!(shown(lookup.harness.drain("lookup")), [""; 0]);
    server.start();
    assert_eq!(lookup.take(2), rows);
}

#[test]
#[ignore = "needs Redis: run .ci/servers"]
fn redis_gives_hashes_and_strings_through_an_outage() {
    let server = Redis::new();
    for command in [
        "HSET product:1 name tea price 1.50",
        r#"SET product:2 {"name":"jam","price":2.50}"#,
        "SET product:3 plain",
        "RPUSH product:4 item",
        r"HSET stock:x\:y:z n 5",
    ] {
        server.query(command);
    }
    let products = json!({ "key": "product:{a}", "columns": ["name", "price", "size"] });
    let rows = [r#""tea" "1.50" null"#, r#""jam" 2.50 null"#];
    let outcomes = Running::new(&server.url(), products.clone()).ask(r#"[1.0, "2", 3, 4, 5]"#);
    let expected = [rows[0], rows[1], "no JSON object", "neither a hash nor", "has no row"];
    assert!(outcomes.iter().zip(expected).all(|(it, part)| it.contains(part)), "{outcomes:#?}");

    let whole = json!({ "table": "product", "key": "a", "as": "value" });
    let outcomes = Running::new(&server.url(), whole).ask("[1, 3]");
    assert_eq!(outcomes, [r#"{"name":"tea","price":"1.50"}"#, r#""plain""#]);
    let stock = json!({ "table": "stock", "key": ["a", "b"], "columns": "n", "missing": "keep" });
    let outcomes = Running::new(&server.url(), stock).ask(r#"[["x:y", "z"], ["x", "y:z"]]"#);
    assert_eq!(outcomes, [r#""5""#, "null"]);

    server.query(&format!("ACL SETUSER reader on >{PASSWORD} ~product:1 +hgetall"));
    let url = server.url().replace("//", "//reader@");
    let outcomes = Running::new(&url, products.clone()).ask("[1, 2]");
    assert!(outcomes[0] == rows[0] && outcomes[1].contains("no right"), "{outcomes:#?}");

    let mut checked = options(&server.url(), products.clone());
    assert!(check(&server, &checked).unwrap().contains("can read \"product:*\""));
    checked.password = Some("hunter2".into());
    assert!(!check(&server, &checked).unwrap_err().contains("hunter2"));
    an_outage_is_waited_out(&server, &server.url(), products, "[1, 2]", rows);
}
