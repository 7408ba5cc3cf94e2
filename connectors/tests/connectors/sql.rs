//! The SQL sink against real servers. Starting one takes seconds, so each runs the whole story.

use std::time::Duration;

use storm_connectors::internal::SqlSink;
use storm_connectors::kind::{Input, Kind, Place};
use storm_connectors::{SqlSinkOptions, Tls};
use storm_runtime::testing::{BoltHarness, TopologyHarness, Verdict};
use storm_runtime::{TopologyBuilder, Value};
use storm_servers::{PASSWORD, Sql};

use crate::services::run_with_clock;
use crate::{Rows, add_rows, watch};

#[test]
#[ignore = "needs PostgreSQL: run .ci/servers"]
fn postgres_takes_each_row_once_through_bad_rows_and_outages() {
    story(&Sql::postgres());
}

#[test]
#[ignore = "needs MariaDB: run .ci/servers"]
fn mariadb_takes_each_row_once_through_bad_rows_and_outages() {
    story(&Sql::mariadb());
}

#[test]
#[ignore = "needs MySQL: run .ci/servers"]
fn mysql_takes_each_row_once_through_bad_rows_and_outages() {
    story(&Sql::mysql());
}

fn story(server: &Sql) {
    server.query("CREATE TABLE totals (seller varchar(8) PRIMARY KEY, total int NOT NULL)");
    every_type_arrives_as_it_is(server);
    bad_rows_are_rejected_and_the_last_good_one_of_a_key_stays(server);
    a_check_names_what_is_wrong_and_no_password(server);
    an_outage_is_waited_out(server, |server| server.kill(), |server| server.start());
    an_outage_is_waited_out(server, |server| server.freeze(), |server| server.thaw());
    #[cfg(feature = "redis")]
    crate::lookup::sql_story(server);
}

pub fn options(server: &Sql, table: &str, key: &[&str]) -> SqlSinkOptions {
    let mut options = SqlSinkOptions::new(server.url(), table);
    options.password = Some(PASSWORD.into());
    options.key = key.iter().map(|&column| column.into()).collect();
    options
}

fn run(mut topology: TopologyBuilder, options: SqlSinkOptions) -> Vec<String> {
    options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
    let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
    let mut harness = TopologyHarness::new(topology);
    run_with_clock(&mut harness, |harness| harness.is_finished());
    rejected()
}

fn every_type_arrives_as_it_is(server: &Sql) {
    let (time, blob, list, hex) = match server.is_postgres {
        true => ("timestamp", "bytea", "text[]", "upper(encode(raw, 'hex'))"),
        false => ("datetime(1)", "blob", "json", "hex(raw)"),
    };
    server.query(&format!(
        "CREATE TABLE kinds (id bigint PRIMARY KEY, said text, amount decimal(30, 2), \
         share double precision, fine boolean, at {time}, raw {blob}, tags {list}, nothing int)"
    ));
    let row = vec![
        Value::Int(i64::MIN),
        "'); DROP TABLE kinds; -- \\ é🌩".into(),
        Value::Decimal("12345678901234567890.10".parse().unwrap()),
        0.25.into(),
        true.into(),
        Value::Timestamp("2026-03-01T01:02:03.5+01:00".parse().unwrap()),
        Value::Bytes(vec![0, 92, 255]),
        Value::List(vec!["a\"b".into(), Value::Null]),
        Value::Null,
    ];
    let mut topology = TopologyBuilder::new("kinds");
    let fields = ["id", "said", "amount", "share", "fine", "at", "raw", "tags", "nothing"];
    topology.spout("rows", move || Rows(vec![row.clone(), row.clone()])).outputs(fields);
    assert_eq!(run(topology, options(server, "kinds", &["id"])), [""; 0]);
    // MySQL puts spaces into JSON.
    let tags_text = if server.is_postgres { "tags" } else { "replace(tags, ' ', '')" };
    let (yes, tags) =
        if server.is_postgres { ("t", r#"{"a\"b",NULL}"#) } else { ("1", r#"["a\"b",null]"#) };
    assert_eq!(
        server.query(&format!(
            "SELECT id, said, amount, share, fine, at, {hex}, {tags_text}, nothing FROM kinds"
        )),
        [format!(
            "{}|'); DROP TABLE kinds; -- \\ é🌩|12345678901234567890.10|0.25|{yes}|\
             2026-03-01 00:02:03.5|005CFF|{tags}|NULL",
            i64::MIN
        )]
    );
}

fn bad_rows_are_rejected_and_the_last_good_one_of_a_key_stays(server: &Sql) {
    let mut rows: Vec<_> =
        (0..2500).map(|n| serde_json::json!([format!("s{}", n % 3), n])).collect();
    rows.insert(1200, serde_json::json!(["far too long", 1]));
    rows.extend([serde_json::json!(["s0", "many"]), serde_json::json!(["s1", null])]);
    rows.push(serde_json::json!([null, 1]));
    let mut topology = TopologyBuilder::new("bad");
    add_rows(&mut topology, "rows", &["name", "n"], rows.into());
    let mut options = options(server, "totals", &["seller"]);
    options.columns = [("seller".into(), "name".into()), ("total".into(), "n".into())].into();

    let rejected = run(topology, options);
    assert_eq!(server.query("SELECT * FROM totals ORDER BY 1"), ["s0|2499", "s1|2497", "s2|2498"]);
    assert_eq!(rejected.len(), 4, "{rejected:#?}");
    for (record, cause) in [
        (r#""name":"far too long""#, "too long for"),
        (r#""n":"many""#, "integer"),
        (r#""n":null"#, "total"),
        (r#""name":null"#, "key column"),
    ] {
        assert!(
            rejected.iter().any(|it| it.contains(record) && it.contains(cause)),
            "{rejected:#?}"
        );
    }
}

fn a_check_names_what_is_wrong_and_no_password(server: &Sql) {
    let fields = vec!["seller".into(), "total".into()];
    let inputs = [Input { component: "rows".into(), fields }];
    let place = Place { inputs: &inputs, outputs: None };
    let check = |change: &dyn Fn(&mut SqlSinkOptions)| {
        let mut options = options(server, "totals", &["seller"]);
        change(&mut options);
        options.connect(&place, server.path("").as_ref()).unwrap()
    };
    let fails = |cause: &str, change: &dyn Fn(&mut SqlSinkOptions)| {
        let told = check(change).unwrap_err();
        assert!(told.to_lowercase().contains(cause), "{told}");
        assert!(!told.contains("hunter2") && !told.contains(PASSWORD), "{told}");
    };
    assert!(check(&|_| ()).unwrap().contains("can write to table \"totals\""));
    fails("password", &|it| it.password = Some("hunter2".into()));
    fails("password", &|it| {
        (it.password, it.url) = (None, server.url().replace('@', ":hunter2@").into())
    });
    fails("exist", &|it| it.table = "total".into());
    fails("sum", &|it| {
        it.columns = [("seller".into(), "seller".into()), ("sum".into(), "total".into())].into()
    });
    fails("unique", &|it| it.key = vec!["total".into()]);

    fails("certificate", &|it| it.url = format!("{}?sslmode=require", server.url()).into());
    let mut tls = Tls::default();
    tls.ca = Some("tls.crt".into());
    check(&|it| it.tls = Some(tls.clone())).unwrap();
}

fn an_outage_is_waited_out(server: &Sql, stop: fn(&Sql), resume: fn(&Sql)) {
    server.query("DELETE FROM totals");
    let mut options = options(server, "totals", &["seller"]);
    options.timeout = Duration::from_millis(500);
    let mut sink = BoltHarness::new(move || SqlSink::new(options.clone()))
        .input(["seller", "total"])
        .config("topology.enable.message.timeouts", false);
    let all_acked = |sink: &mut BoltHarness| {
        sink.advance(Duration::from_secs(1));
        sink.verdicts().iter().all(|verdict| *verdict == Verdict::Acked)
    };
    sink.execute(("a", 1));
    sink.run_until(all_acked);

    stop(server);
    assert_eq!(sink.execute(("b", 2)), Verdict::Pending);
    assert_eq!(sink.execute(("a", 3)), Verdict::Pending);
    let reason = sink.errors().pop().unwrap();
    assert!(
        reason.contains("cannot write to table \"totals\"")
            && reason.contains(&server.port.to_string()),
        "{reason}"
    );
    resume(server);
    sink.run_until(all_acked);
    assert_eq!(server.query("SELECT * FROM totals ORDER BY 1"), ["a|3", "b|2"]);
}
