//! Whose fault the SQL sink takes each error for, and how it keeps keys apart, on real servers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::json;
use storm_connectors::SqlSinkOptions;
use storm_connectors::internal::SqlSink;
use storm_connectors::kind::{Input, Kind, Place};
use storm_runtime::testing::{BoltHarness, TopologyHarness, Verdict};
use storm_runtime::{TopologyBuilder, Value};
use storm_servers::{PASSWORD, Sql, USER, free_port};

use crate::services::run_with_clock;
use crate::sql::options;
use crate::{add_rows, watch};

#[test]
#[ignore = "needs PostgreSQL and PgBouncer: run .ci/servers"]
fn postgres_and_the_sink_agree() {
    let server = &Sql::postgres();
    either_server(server);
    several_tasks_take_one_spelling(server);
    postgres_rejects_only_bad_rows(server);
    postgres_outages_cost_no_row(server);
    postgres_follows_altered_types(server);
    postgres_keeps_inexact_keys_apart(server);
    postgres_checks_find_what_would_stop_a_run(server);
    postgres_takes_the_urls_of_libpq(server);

    let mut options = options(server, "plain", &[]);
    options.url = server.run_out_of_transaction_ids().into();
    let mut sink = sink(options);
    assert_eq!(sink.execute((1, 1)), Verdict::Pending);
    assert!(sink.errors()[0].contains("wraparound"), "{:?}", sink.errors());
}

#[test]
#[ignore = "needs MariaDB: run .ci/servers"]
fn mariadb_and_the_sink_agree() {
    let server = &Sql::mariadb();
    either_server(server);
    several_tasks_take_one_spelling(server);
    either_mysql(server);
    server.administer(&format!(
        "INSTALL SONAME 'auth_ed25519'; \
         GRANT ALL ON shop.* TO edwards@'127.0.0.1' IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"
    ));
    let mut options = options(server, "plain", &[]);
    options.url = server.url().replace(USER, "edwards").into();
    check(server, &options).unwrap();
}

#[test]
#[ignore = "needs MySQL: run .ci/servers"]
fn mysql_and_the_sink_agree() {
    let server = &Sql::mysql();
    either_server(server);
    either_mysql(server);
    server.query("CREATE TABLE folded (k varchar(9) PRIMARY KEY, v int, UNIQUE ((abs(v))))");
    let rejected = write(options(server, "folded", &["k"]), json!([["a", 1], ["b", -1]]));
    assert_eq!((rejected.len(), rows(server, "folded")), (1, vec!["a|1".into()]));
}

/// Writes rows of the fields `k` and `v` in one batch, and gives the rejected ones.
fn write(options: SqlSinkOptions, rows: serde_json::Value) -> Vec<String> {
    write_by_tasks(options, rows, 1)
}

fn write_by_tasks(options: SqlSinkOptions, rows: serde_json::Value, tasks: u32) -> Vec<String> {
    let mut topology = TopologyBuilder::new("faults");
    add_rows(&mut topology, "rows", &["k", "v"], rows);
    let sink = options.add_to(&mut topology, "out").unwrap().parallelism(tasks);
    match tasks {
        1 => sink.global_grouping("rows"),
        _ => sink.fields_grouping("rows", ["k"]),
    };
    let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
    run_with_clock(&mut TopologyHarness::new(topology), |harness| harness.is_finished());
    rejected()
}

fn sink(options: SqlSinkOptions) -> BoltHarness {
    BoltHarness::new(move || SqlSink::new(options.clone()))
        .input(["k", "v"])
        .config("topology.enable.message.timeouts", false)
}

fn settle(sink: &mut BoltHarness) {
    sink.run_until(|sink| {
        sink.advance(Duration::from_secs(1));
        !sink.verdicts().contains(&Verdict::Pending)
    });
}

fn rows(server: &Sql, table: &str) -> Vec<String> {
    server.query(&format!("SELECT k, v FROM {table} ORDER BY 1, 2"))
}

fn check(server: &Sql, options: &SqlSinkOptions) -> Result<String, String> {
    let inputs = [Input { component: "rows".into(), fields: vec!["k".into(), "v".into()] }];
    options.connect(&Place { inputs: &inputs, outputs: None }, server.path("").as_ref()).unwrap()
}

#[track_caller]
fn refuses(server: &Sql, options: &SqlSinkOptions, cause: &str) {
    let told = check(server, options).unwrap_err();
    assert!(told.contains(cause) && !told.contains("hunter2"), "{told}");
}

/// After `harm`, a row waits and nothing is rejected. After `mend`, it is written.
#[track_caller]
fn waits(server: &Sql, options: SqlSinkOptions, harm: &str, cause: &str, mend: &str) {
    let table = options.table.clone();
    let mut sink = sink(options);
    assert_eq!(sink.execute((1, 1)), Verdict::Acked, "{:?}", sink.errors());
    server.administer(harm);
    assert_eq!(sink.execute((2, 2)), Verdict::Pending, "{:?}", sink.errors());
    assert!(sink.errors().concat().contains(cause), "{:?}", sink.errors());
    server.administer(mend);
    settle(&mut sink);
    assert!(sink.drain().is_empty());
    assert_eq!(rows(server, &table), ["1|1", "2|2"]);
}

fn either_server(server: &Sql) {
    server.query("CREATE TABLE plain (k int, v int)");
    a_rounded_key_is_rejected(server);
    a_trigger_is_judged_by_other_rows(server);
    a_dead_link_does_not_keep_its_locks(server);
    tls_is_tried_first(server);

    server.query("CREATE TABLE wide (k int, v int, more int)");
    let (harm, mend) = match server.is_postgres {
        true => ("ALTER more SET NOT NULL", "ALTER more SET DEFAULT 0"),
        false => ("MODIFY more int NOT NULL", "ALTER more SET DEFAULT 0"),
    };
    let harm = format!("UPDATE wide SET more = 0; ALTER TABLE wide {harm}");
    waits(server, options(server, "wide", &[]), &harm, "more", &format!("ALTER TABLE wide {mend}"));
    server.query("CREATE TABLE lacking (k int, v int, more int NOT NULL)");
    refuses(server, &options(server, "lacking", &[]), "more");
    server.query("CREATE TABLE made (k int, v int GENERATED ALWAYS AS (k + 1) STORED)");
    refuses(server, &options(server, "made", &[]), "generated");
}

fn a_rounded_key_is_rejected(server: &Sql) {
    let time = if server.is_postgres { "timestamp(0)" } else { "datetime" };
    let of_this_server = match server.is_postgres {
        true => vec![
            ("timestamp", json!("2026-03-01T10:00:00Z"), json!("2026-03-01T10:00:00+05:00")),
            ("date", json!("2026-03-01"), json!("2026-03-01T00:00:00-08:00")),
            ("money", json!(1.01), json!(1.011)),
            ("name", json!("a".repeat(63)), json!("a".repeat(64))),
            ("numeric", json!("1.1"), json!("1.10")),
            ("bpchar", json!("a"), json!("a ")),
            ("inet", json!("10.0.0.1"), json!("10.0.0.1/32")),
            ("int[]", json!("{7}"), json!("{007}")),
            ("int[]", json!(["7"]), json!(["007"])),
            ("numeric(5, 1)[]", json!([[1.5]]), json!([[1.54]])),
            ("inet[]", json!(["10.0.0.1"]), json!(["10.0.0.1/32"])),
            ("jsonb", json!("1.0"), json!("1.00")),
            ("interval", json!("1 day"), json!("24:00:00")),
            ("date", json!("2026-03-01"), json!("03/01/2026")),
            ("date", json!("2026-03-01"), json!("today")),
        ],
        false => vec![
            ("enum('a', 'é')", json!("é"), json!("É")),
            ("enum('a', 'b')", json!("a"), json!(1)),
            ("enum('2', '1')", json!(1), json!("01")),
            ("set('a', 'b')", json!("a,b"), json!("b,a")),
            ("set('a', 'b')", json!("a"), json!("a,a")),
            ("binary(4)", json!("a\0\0\0"), json!("a")),
            ("year", json!(2026), json!(26)),
            ("int(3) zerofill", json!("007"), json!("7")),
            ("bit(16)", json!("\0a"), json!("a")),
            ("char(4)", json!(0.25), json!(0.2501)),
            ("date", json!(20_260_301), json!(20_260_301_101_112_i64)),
        ],
    };
    for (number, (kind, kept, other)) in [
        ("int", json!(1), json!(1.4)),
        ("int", json!("7"), json!("007")),
        ("bigint", json!(7), json!(" 7")),
        ("smallint", json!("-7"), json!("-07")),
        ("decimal(5, 2)", json!("1.10"), json!("1.1")),
        ("double precision", json!("1000"), json!("1e3")),
        ("char(3)", json!("a"), json!("a  ")),
        ("decimal(5, 1)", json!("1.5"), json!("1.54")),
        ("float(20)", json!(16_777_216), json!(16_777_217)),
        ("date", json!("2026-03-01"), json!("2026-03-01 10:00:00")),
        (time, json!("2026-03-01 10:00:00"), json!("2026-03-01 10:00:00.25")),
        ("time", json!("10:00:00"), json!("2026-03-01 10:00:00")),
        ("char(3)", json!("a"), json!("a ")),
        ("varchar(2)", json!("ab"), json!("ab ")),
    ]
    .into_iter()
    .chain(of_this_server)
    .enumerate()
    {
        let table = format!("rounded{number}");
        server.query(&format!("CREATE TABLE {table} (k {kind} PRIMARY KEY, v int)"));
        let given = json!([[kept, 0], [kept, 1], [other, 2]]);
        let rejected = write(options(server, &table, &["k"]), given);
        assert!(matches!(&rejected[..], [one] if one.contains(r#""v":2"#)), "{kind} {rejected:?}");
        assert_eq!(server.query(&format!("SELECT v FROM {table}")), ["1"], "{kind}");
    }
    // These keys differ from what the column gives back, but not in what they stand for.
    let uuid = if server.is_postgres { "uuid" } else { "char(36)" };
    for (kind, key) in [
        (uuid, json!("0F8FAD5B-D9CB-469F-A165-70867728950E")),
        ("boolean", json!(true)),
        ("decimal(5, 2)", json!(1.5)),
        (time, json!("2026-03-01T10:00:00")),
    ] {
        server.query(&format!(
            "DROP TABLE IF EXISTS usual; CREATE TABLE usual (k {kind} PRIMARY KEY, v int)"
        ));
        assert_eq!(write(options(server, "usual", &["k"]), json!([[key, 1]])), [""; 0], "{kind}");
    }
    server.query("CREATE TABLE whole (k int PRIMARY KEY, v bigint)");
    let [seven, thousand] = ["7.0", "1e3"].map(|it| Value::Decimal(it.parse().unwrap()));
    sink(options(server, "whole", &["k"])).execute((seven, thousand));
    assert_eq!(rows(server, "whole"), ["7|1000"]);
    server.query("CREATE TABLE versions (k varchar(9) PRIMARY KEY, v int)");
    write(options(server, "versions", &["k"]), json!([["1.0", 1], ["1", 2]]));
    assert_eq!(rows(server, "versions"), ["1|2", "1.0|1"]);
}

fn several_tasks_take_one_spelling(server: &Sql) {
    let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
    let instant =
        ("timestamptz", json!("2026-03-01T10:00:00Z"), json!("2026-03-01T11:00:00+01:00"));
    for (kind, usual, other) in [
        ("uuid", json!(uuid), json!(uuid.to_uppercase())),
        ("boolean", json!(true), json!("1")),
        ("date", json!("2026-03-01"), json!("20260301")),
    ]
    .into_iter()
    .chain(server.is_postgres.then_some(instant))
    {
        server.query(&format!(
            "DROP TABLE IF EXISTS raced; CREATE TABLE raced (k {kind} PRIMARY KEY, v int)"
        ));
        let given = json!([[other, 1], [usual, 2]]);
        let rejected = write_by_tasks(options(server, "raced", &["k"]), given, 2);
        assert!(
            matches!(&rejected[..], [one] if one.contains("other spellings")),
            "{kind} {rejected:?}"
        );
        assert_eq!(server.query("SELECT v FROM raced"), ["2"], "{kind}");
    }
}

fn a_trigger_is_judged_by_other_rows(server: &Sql) {
    server.query("CREATE TABLE lowest (v int); INSERT INTO lowest VALUES (0)");
    let refuse = match server.is_postgres {
        true => "RAISE 'too low' USING ERRCODE = '23514'",
        false => "SIGNAL SQLSTATE '23000' SET MESSAGE_TEXT = 'too low'",
    };
    let body = format!("IF NEW.v < (SELECT v FROM lowest) THEN {refuse}; END IF");
    if server.is_postgres {
        server.query(&format!(
            "CREATE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql \
             AS $$ BEGIN {body}; RETURN NEW; END $$"
        ));
    }
    for (table, timing, key) in
        [("early", "BEFORE", &[][..]), ("late", "AFTER", &[]), ("keyed", "AFTER", &["k"])]
    {
        let trigger = format!("CREATE TRIGGER {table} {timing} INSERT ON {table} FOR EACH ROW");
        server.query(&format!("CREATE TABLE {table} (k int PRIMARY KEY, v int)"));
        server.query(&match server.is_postgres {
            true => format!("{trigger} EXECUTE FUNCTION judge()"),
            false => format!("\ndelimiter //\n{trigger} {body}//"),
        });
        let given = json!([[1, -1], [2, 2], [3, -1], [4, -1], [5, 5], [6, -1]]);
        assert_eq!(write(options(server, table, key), given).len(), 4, "{table}");
        assert_eq!(rows(server, table), ["2|2", "5|5"]);

        let mut sink = sink(options(server, table, key));
        assert_eq!(sink.execute((7, 7)), Verdict::Acked);
        server.query("UPDATE lowest SET v = 100");
        assert!(matches!(sink.execute((8, 8)), Verdict::Failed(_)), "{table}");
        server.query("UPDATE lowest SET v = 0");
        assert_eq!(sink.execute((8, 8)), Verdict::Acked);
        assert!(sink.drain().is_empty());
    }
}

/// Passes connections on to `port`. The first goes silent at its `COMMIT`, and stays open.
fn link_that_dies(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for (number, client) in listener.incoming().flatten().enumerate() {
            let mut server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let mut answers = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut answers.0, &mut answers.1));
            std::thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = (&client).read(&mut buffer) {
                    let sent = &buffer[..length];
                    let dies = number == 0 && sent.windows(6).any(|word| word == b"COMMIT");
                    if dies || server.write_all(sent).is_err() {
                        break;
                    }
                }
            });
        }
    });
    own_port
}

fn a_dead_link_does_not_keep_its_locks(server: &Sql) {
    server.query("CREATE TABLE locked (k int PRIMARY KEY, v int)");
    let mut options = options(server, "locked", &["k"]);
    let url =
        server.url().replace(&server.port.to_string(), &link_that_dies(server.port).to_string());
    options.url = format!("{url}?sslmode=disable").into();
    options.timeout = Duration::from_secs(1);
    let mut sink = sink(options);
    assert_eq!(sink.execute((1, 1)), Verdict::Pending);
    settle(&mut sink);
    assert_eq!(rows(server, "locked"), ["1|1"]);
}

fn tls_is_tried_first(server: &Sql) {
    if server.is_postgres {
        let rules = "local all all trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
        let path = server.path("data/pg_hba.conf");
        let before = std::fs::read_to_string(&path).unwrap();
        let allow_only = |rules: &str, mode: &str| {
            std::fs::write(&path, rules).unwrap();
            server.administer("SELECT pg_reload_conf()");
            let mut other = options(server, "plain", &[]);
            other.url = format!("{}?sslmode={mode}&sslrootcert=tls.crt", server.url()).into();
            let is_refused = || check(server, &other).is_err();
            storm_servers::wait_until("the rules hold", || is_refused() == (rules != before));
            check(server, &options(server, "plain", &[])).unwrap();
        };
        allow_only(rules, "disable");
        allow_only(&rules.replace("hostssl", "hostnossl"), "require");
        allow_only(&before, "require");
    } else {
        server.administer(&format!("ALTER USER {USER}@'127.0.0.1' REQUIRE SSL"));
        let mut options = options(server, "plain", &[]);
        check(server, &options).unwrap();
        options.url = format!("{}?ssl-mode=VERIFY_IDENTITY&ssl-ca=tls.crt", server.url()).into();
        check(server, &options).unwrap();
        options.url = format!("{}?ssl-mode=DISABLED", server.url()).into();
        refuses(server, &options, "denied");
        server.administer(&format!("ALTER USER {USER}@'127.0.0.1' REQUIRE NONE"));
    }
}

fn postgres_rejects_only_bad_rows(server: &Sql) {
    server.administer("CREATE EXTENSION ltree; CREATE EXTENSION hstore; CREATE EXTENSION citext");
    for (kind, good, bad) in [
        ("ltree", "a.b", "a..b"),
        ("tsvector", "a", "'a"),
        ("jsonpath", "$.a", "$$$"),
        ("hstore", "a=>b", "a=>"),
        ("jsonb", "{}", "{"),
        ("int CHECK (v > 0)", "1", "0"),
    ] {
        server.query(&format!("DROP TABLE IF EXISTS typed; CREATE TABLE typed (k int, v {kind})"));
        let mut sink = sink(options(server, "typed", &[]));
        assert_eq!(sink.execute((1, bad)), Verdict::Acked, "{kind} {:?}", sink.errors());
        assert_eq!(sink.execute((2, good)), Verdict::Acked);
        assert_eq!(sink.drain().len(), 1);
        assert_eq!(server.query("SELECT k FROM typed"), ["2"]);
    }
    server.query(
        "CREATE TABLE owned (k int PRIMARY KEY, v int); CREATE POLICY own ON owned USING (v > 0); \
         ALTER TABLE owned ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    let mut one_by_one = options(server, "owned", &[]);
    one_by_one.batch = 1;
    let rejected = write(one_by_one, json!([[1, 0], [2, 0], [3, 3], [4, 0]]));
    assert!(rejected.len() == 3 && rejected[0].contains("row-level"), "{rejected:?}");
    assert_eq!(rows(server, "owned"), ["3|3"]);
}

fn postgres_outages_cost_no_row(server: &Sql) {
    server.query("CREATE TABLE counted (id serial UNIQUE, k int, v int)");
    let harm = "SELECT setval('counted_id_seq', 2147483647)";
    let mend = "SELECT setval('counted_id_seq', 10)";
    waits(server, options(server, "counted", &[]), harm, "maximum value", mend);

    // No code says that these are the server's fault, but no row escapes them.
    for table in [
        "doomed (k int, v int, more int DEFAULT 0 CHECK (more > 0))",
        "doomed (k int, v int) PARTITION BY RANGE (k)",
        "doomed (k int, v int, more int2 DEFAULT nextval('huge'))",
    ] {
        server.query(&format!(
            "DROP TABLE IF EXISTS doomed; CREATE SEQUENCE IF NOT EXISTS huge START 99999; \
             CREATE TABLE {table}"
        ));
        let mut sink = sink(options(server, "doomed", &[]));
        assert!(matches!(sink.execute((1, 1)), Verdict::Failed(_)), "{table}");
        assert!(sink.drain().is_empty());
    }
}

fn postgres_follows_altered_types(server: &Sql) {
    server.query("CREATE TABLE altered (k date, v real)");
    let mut sink = sink(options(server, "altered", &[]));
    sink.execute(("2026-03-01", 0.5));
    server.query("ALTER TABLE altered ALTER k TYPE timestamp, ALTER v TYPE float8");
    sink.execute(("2026-03-02 10:11:12", 0.123456789012));
    let expected = ["2026-03-01 00:00:00|0.5", "2026-03-02 10:11:12|0.123456789012"];
    assert_eq!(rows(server, "altered"), expected);
}

fn postgres_keeps_inexact_keys_apart(server: &Sql) {
    for (key, columns) in [(&["k"][..], "k"), (&["k", "v"], "k, v")] {
        server.query(&format!(
            "DROP TABLE IF EXISTS names; CREATE TABLE names (k citext, v int, PRIMARY KEY ({columns}))"
        ));
        let given = json!([["Ann", 1], ["ann", 1], ["Ann", 1]]);
        let rejected = write(options(server, "names", key), given);
        assert!(rejected.len() == 1 && rejected[0].contains("another row"), "{rejected:?}");
        assert_eq!(rows(server, "names"), ["Ann|1"]);
    }
}

fn postgres_checks_find_what_would_stop_a_run(server: &Sql) {
    server.query("CREATE TABLE deferred (k int PRIMARY KEY DEFERRABLE, v int UNIQUE)");
    refuses(server, &options(server, "deferred", &["k"]), "DEFERRABLE");
    check(server, &options(server, "deferred", &["v"])).unwrap();
    server.query("CREATE TABLE numbered (k int GENERATED ALWAYS AS IDENTITY, v int)");
    refuses(server, &options(server, "numbered", &[]), "identity");
    server.administer(&format!(
        "CREATE TABLE lent (id serial, k int, v int); GRANT INSERT ON lent TO {USER}"
    ));
    refuses(server, &options(server, "lent", &[]), "grant USAGE");
    server.administer("ALTER DATABASE shop SET default_transaction_read_only = on");
    refuses(server, &options(server, "plain", &[]), "read-only");
    server.administer("BEGIN READ WRITE; ALTER DATABASE shop RESET ALL; COMMIT");

    let pooler = server.pgbouncer();
    let mut options = options(server, "plain", &[]);
    options.url = format!("postgres://{USER}@127.0.0.1:{}/shop", pooler.port).into();
    assert_eq!(sink(options.clone()).execute((1, 1)), Verdict::Acked);
    options.password = Some("hunter2".into());
    refuses(server, &options, "authentication failed");
}

fn postgres_takes_the_urls_of_libpq(server: &Sql) {
    let port = server.port;
    let mut options = options(server, "plain", &[]);
    for rest in [
        format!("127.0.0.1:{},127.0.0.1:{port}/shop?target_session_attrs=primary", free_port()),
        format!("127.0.0.1:{port}/shop?sslmode=prefer"),
        format!("127.0.0.1:{port}/shop?sslmode=verify-full&sslrootcert=tls.crt"),
        format!("localhost:{port}/shop?sslmode=verify-ca&sslrootcert={}", server.path("tls.crt")),
        format!("/shop?host={}&port={port}", server.path("")),
    ] {
        options.url = format!("postgresql://{USER}@{rest}").into();
        check(server, &options).unwrap();
    }
    let misnamed = format!("postgres://{USER}@localhost:{port}/shop");
    options.url = format!("{misnamed}?sslmode=verify-full&sslrootcert=tls.crt").into();
    refuses(server, &options, "not valid for name");
    let stranger = server.pgbouncer();
    let root = stranger.path("tls.crt");
    options.url = format!("{}?sslmode=prefer&sslrootcert={root}", server.url()).into();
    refuses(server, &options, "certificate");
}

fn either_mysql(server: &Sql) {
    for (columns, [first, second]) in [
        ("k varchar(9) PRIMARY KEY, v int", ["Ann", "ann"]),
        ("k varchar(9) PRIMARY KEY, v int", ["e", "é"]),
        ("k text, v int, UNIQUE (k(2))", ["abc", "abd"]),
        ("k varchar(9) PRIMARY KEY, v int, more int DEFAULT 0 UNIQUE", ["a", "b"]),
        ("k varchar(9) UNIQUE, v int, more int DEFAULT 0 PRIMARY KEY", ["a", "b"]),
    ] {
        server.query(&format!("DROP TABLE IF EXISTS alike; CREATE TABLE alike ({columns})"));
        let options = options(server, "alike", &["k"]);
        write(options.clone(), json!([[first, 0]]));
        let rejected = write(options, json!([[first, 1], [second, 2]]));
        assert!(rejected.len() == 1 && rejected[0].contains("another row"), "{rejected:?}");
        assert_eq!(rows(server, "alike"), [format!("{first}|1")], "{columns}");
    }
    server.query("CREATE TABLE members (k enum('2', '1') PRIMARY KEY, v int)");
    write(options(server, "members", &["k"]), json!([["2", 2], [1, 1]]));
    assert_eq!(rows(server, "members"), ["2|2", "1|1"]);
    server.query("CREATE TABLE zero (k int AUTO_INCREMENT PRIMARY KEY, v int)");
    write(options(server, "zero", &["k"]), json!([[0, 0], [1, 1]]));
    assert_eq!(rows(server, "zero"), ["0|0", "1|1"]);

    server.query("CREATE TABLE counted (id tinyint AUTO_INCREMENT PRIMARY KEY, k int UNIQUE, v int) AUTO_INCREMENT = 127");
    let mend = "ALTER TABLE counted MODIFY id int AUTO_INCREMENT";
    waits(server, options(server, "counted", &["k"]), "DO 0", "id", mend);
    server.query("CREATE TABLE frozen (k int, v int)");
    let [harm, mend] = ["ON", "OFF"].map(|it| format!("SET GLOBAL read_only = {it}"));
    waits(server, options(server, "frozen", &[]), &harm, "read-only", &mend);
    server.administer(&harm);
    refuses(server, &options(server, "frozen", &[]), "read-only");
    server.administer(&mend);

    server.query("CREATE TABLE old (k int, v int) ENGINE = MyISAM");
    refuses(server, &options(server, "old", &[]), "cannot roll back");
    server.query("CREATE VIEW positive AS SELECT k, v FROM plain WHERE v > 0 WITH CHECK OPTION");
    assert_eq!(write(options(server, "positive", &[]), json!([[1, 0], [2, 2]])).len(), 1);
    assert_eq!(rows(server, "plain"), ["2|2"]);

    let texts: Vec<_> = (0..11).map(|number| format!("t{number}")).collect();
    server.query(&format!(
        "SET innodb_strict_mode = 0; CREATE TABLE compact ({} text) ROW_FORMAT = COMPACT",
        texts.join(" text, ")
    ));
    let mut options = options(server, "compact", &[]);
    options.columns = texts.into_iter().map(|column| (column, "v".into())).collect();
    let mut sink = sink(options);
    assert_eq!(sink.execute((Value::Null, "x".repeat(1000))), Verdict::Acked);
    assert!(format!("{:?}", sink.drain()).contains("Row size too large"));
}
