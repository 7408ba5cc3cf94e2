//! Parquet against DuckDB and pyarrow, both ways, and a bucket that goes away and comes back.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use storm_connectors::FileSpoutOptions;
use storm_runtime::testing::TopologyHarness;
use storm_servers::{PASSWORD, S3, USER, with_duckdb};

use super::file_sharing::read_with_restarts;
use super::parts::{Story, files, numbers_in, write};
use super::*;

/// The records and the rejects of a spout, as sorted JSON.
fn read(options: serde_json::Value, fields: &[&str]) -> [Vec<String>; 2] {
    let mut topology = TopologyBuilder::new("read");
    let spout = with::<FileSpoutOptions>(options).add_to(&mut topology, "in").unwrap();
    spout.outputs(fields.iter().copied()).parallelism(2);
    let seen =
        ["default", "__errors"].map(|it| watch(&mut topology, &format!("of{it}"), ("in", it)));
    topology.run().unwrap();
    seen.map(|seen| seen())
}

fn parquet(path: &Path) -> serde_json::Value {
    json!({ "path": path, "format": "parquet" })
}

#[test]
#[ignore = "needs DuckDB: run .ci/python"]
fn duckdb_reads_every_type_and_each_column_fits_all_of_its_values() {
    let decimal = |text: &str| Value::Decimal(text.parse().unwrap());
    let time = Value::Timestamp("2026-03-25T10:00:00.000001Z".parse().unwrap());
    let json = |value| with::<Value>(value);
    let columns: [(&str, [Value; 3]); 13] = [
        ("n", [1.into(), 2.into(), i64::MIN.into()]),
        ("key", ["a/b c".into(), Value::Null, "".into()]),
        ("late", [Value::Null, Value::Null, true.into()]),
        ("never", [Value::Null, Value::Null, Value::Null]),
        ("amount", [7.into(), decimal("-12.50"), decimal("1e-3")]),
        ("ratio", [1.into(), 0.5.into(), decimal("0.25")]),
        ("huge", [decimal(&"9".repeat(40)), 1.into(), Value::Null]),
        ("mixed", [1.into(), "two".into(), time.clone()]),
        ("at", [time.clone(), Value::Null, time]),
        ("raw", [Value::Bytes(vec![0, 255]), Value::Bytes(Vec::new()), Value::Null]),
        (
            "items",
            [json(json!([{ "sku": "a", "tags": [[1], []] }, null])), json(json!([])), Value::Null],
        ),
        ("any", [json(json!({ "a": 1 })), json(json!([2])), "three".into()]),
        ("price", ["1.005".into(), 2.5.into(), "".into()]),
    ];
    let mut rows: Vec<Vec<Value>> =
        (0..3).map(|row| columns.iter().map(|(_, values)| values[row].clone()).collect()).collect();
    rows.push([vec![Value::Null; 12], vec!["free".into()]].concat());
    let fields = columns.each_ref().map(|(name, _)| *name);
    let options =
        json!({ "path": "k={key}", "format": "parquet", "types": { "price": "decimal(9,2)" } });
    let (folder, errors) = write(&fields, rows, options);
    assert!(errors.len() == 1 && errors[0].contains("does not fit `decimal(9,2)`"), "{errors:?}");

    let script = "sql(\"SELECT string_agg(column_type, ', ') FROM (DESCRIBE '*/*.parquet')\")\n\
                  sql(\"FROM '*/*.parquet' ORDER BY n\")";
    assert_eq!(
        with_duckdb(folder.path(), script),
        [
            "BIGINT, VARCHAR, BOOLEAN, VARCHAR, DECIMAL(38,9), DOUBLE, VARCHAR, VARCHAR, TIMESTAMP WITH \
             TIME ZONE, BLOB, STRUCT(sku VARCHAR, tags BIGINT[][])[], JSON, DECIMAL(9,2), VARCHAR",
            "-9223372036854775808||true|None|0.001000000|0.25|None|2026-03-25T10:00:00.000001Z|\
             2026-03-25 10:00:00.000001+00|None|None|\"three\"|None|",
            "1|a/b c|None|None|7.000000000|1.0|9999999999999999999999999999999999999999|1|\
             2026-03-25 10:00:00.000001+00|\\x00\\xFF|[{'sku': a, 'tags': [[1], []]}, NULL]|{\"a\":1}|1.01|a/b c",
            "2|None|None|None|-12.500000000|0.5|1|two|None||[]|[2]|2.50|None",
        ]
    );
    let [records, _] = read(parquet(&folder.path().join("*/*")), &["n", "k", "items", "any"]);
    assert_eq!(
        records,
        [
            r#"[-9223372036854775808,"",null,"three"]"#,
            r#"[1,"a/b c",[{"sku":"a","tags":[[1],[]]},null],{"a":1}]"#,
            "[2,null,[],[2]]",
        ]
    );
}

const SAMPLES: &str = r#"
import decimal, pyarrow as pa, pyarrow.parquet as pq
sql("""COPY (SELECT 'a' AS shop, 12.50::DECIMAL(9,2) AS amount, -1.5::DECIMAL(30,3) AS wide,
    18446744073709551615::UBIGINT AS big, DATE '2026-03-25' AS day, TIME '09:30:00.5' AS clock,
    TIMESTAMP '2026-03-25 10:00:00' AS local, TIMESTAMPTZ '2026-03-25 10:00:00+01' AS instant,
    '01234567-89ab-cdef-0123-456789abcdef'::UUID AS id, MAP {1: [1.5, NULL], 2: []} AS prices,
    [{'sku': 'x', 'n': 2}, NULL] AS items) TO 'duck' (FORMAT parquet, PARTITION_BY shop)""")
table = pa.table({
    "Order ID": pa.array([1, 4000000000], pa.uint32()),
    "at": pa.array([1774432800000001999, None], pa.timestamp("ns", "UTC")),
    "long": pa.array([decimal.Decimal("-" + "9" * 45 + ".5"), None], pa.decimal256(50, 1)),
    "grid": pa.array([[[1], None, [], [2, 3]], None]),
    "kind": pa.array(["a", "a"]).dictionary_encode(),
})
pq.write_table(table, "arrow-1.parquet", compression="zstd", data_page_version="2.0")
pq.write_table(table, "arrow-2.parquet", compression="gzip", use_deprecated_int96_timestamps=True,
    use_compliant_nested_type=False, row_group_size=1)
sql("""COPY (SELECT range AS n, md5(range::VARCHAR) || md5((-range)::VARCHAR) AS note FROM range(40000))
    TO 'large.parquet' (ROW_GROUP_SIZE 6144)""")
"#;

#[test]
#[ignore = "needs DuckDB and pyarrow: run .ci/python"]
fn the_spout_reads_what_duckdb_and_pyarrow_write_and_rejects_what_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    with_duckdb(folder.path(), SAMPLES);

    let mut duck = parquet(&path("duck/**/*.parquet"));
    let fields =
        ["shop", "amount", "wide", "big", "day", "clock", "instant", "id", "prices", "items"];
    let expected = r#"["a",12.50,-1.500,18446744073709551615,"2026-03-25","09:30:00.5","2026-03-25T09:00:00Z","01234567-89ab-cdef-0123-456789abcdef",{"1":[1.5,null],"2":[]},[{"n":2,"sku":"x"},null]]"#;
    assert_eq!(read(duck.clone(), &fields), [vec![expected], vec![]]);
    duck["notation"] = json!({ "timezone": "Asia/Tokyo" });
    duck["types"] = json!({ "amount": "float", "big": "text" });
    duck["optional"] = json!(["absent"]);
    let [records, _] = read(duck.clone(), &["local", "amount", "big", "absent"]);
    assert_eq!(records, [r#"["2026-03-25T01:00:00Z",12.5,"18446744073709551615",null]"#]);
    duck["types"] = json!({ "amount": "integer" });
    let [_, errors] = read(duck, &["amount", "absent"]);
    assert!(
        errors.len() == 1 && errors[0].starts_with(r#"[{"absent":null,"amount":12.50},"row 1 of"#)
    );

    let [records, _] = read(parquet(&path("arrow-*")), &["order_id", "at", "long", "grid", "kind"]);
    let first = format!(
        r#"[1,"2026-03-25T10:00:00.000001Z",-{}.5,[[1],null,[],[2,3]],"a"]"#,
        "9".repeat(45)
    );
    let second = r#"[4000000000,null,null,null,"a"]"#;
    assert_eq!(records, [&first, &first, second, second]);
    let [_, errors] = read(parquet(&path("arrow-1.parquet")), &["price"]);
    assert!(errors.len() == 1 && errors[0].contains("it has no column"), "{errors:?}");

    let numbers = read_with_restarts(&with(parquet(&path("large.parquet"))), &["n"], 40_000);
    assert!(numbers == Vec::from_iter(0..40_000));

    // Any byte may be damaged, and any file cut short.
    let sound = fs::read(path("arrow-2.parquet")).unwrap();
    let mut random = fastrand::Rng::with_seed(22);
    fs::create_dir(path("damaged")).unwrap();
    for copy in 0..200 {
        let mut bytes = sound.clone();
        (0..3).for_each(|_| bytes[random.usize(..sound.len())] = random.u8(..));
        bytes.truncate(if copy < 3 { copy * 5 } else { usize::MAX });
        fs::write(path(&format!("damaged/{copy:03}")), bytes).unwrap();
    }
    let [records, errors] = read(parquet(&path("damaged/*")), &["at", "long", "grid", "kind"]);
    assert!(
        !records.is_empty() && errors[0].contains("does not end as Parquet does"),
        "{errors:?}"
    );
}

#[test]
#[ignore = "needs MinIO and DuckDB: run .ci/servers and .ci/python"]
fn a_bucket_gets_and_gives_each_record_once_through_an_outage() {
    let store = S3::minio();
    let keys = json!({ "endpoint": store.endpoint(), "access_key_id": USER, "secret_access_key": PASSWORD });
    let options = json!({ "path": "s3://lake/a b/rows", "roll": { "size": "190kB" }, "s3": keys });
    let (story, mut running) = Story::start(2, options);
    story.send_up_to(35, &mut running);
    running.checkpoint();
    story.send_up_to(60, &mut running);
    store.kill();
    running.roll_back();
    running.advance(Duration::from_millis(10));
    assert!(running.errors("out").concat().contains("s3://lake/a b/rows/"));
    store.start();
    running.advance(Duration::from_secs(70));
    running.finish();
    let folder = tempfile::tempdir().unwrap();
    store.copy_to(folder.path());
    assert_eq!(numbers_in(&files(folder.path())), Vec::from_iter(0..60));

    let spout = |key: &str, format: &str| json!({ "path": format!("s3://lake/{key}"), "format": format, "s3": keys });
    let [records, _] = read(spout("a b/**/*.jsonl", "jsonl"), &["n"]);
    assert_eq!(records, sorted((0..60).map(|n| format!("[{n}]")).collect()));

    let script = "sql(\"COPY (SELECT range AS n, md5(range::VARCHAR) AS m FROM range(40000)) TO 'n.parquet' \
                  (ROW_GROUP_SIZE 6144)\")\nsql(\"COPY (SELECT n FROM 'n.parquet') TO 'n.csv.gz'\")";
    with_duckdb(folder.path(), script);
    for (name, format) in [("n.parquet", "parquet"), ("n.csv.gz", "csv")] {
        store.put(&format!("in/{name}"), &folder.path().join(name));
        let mut options = spout(&format!("in/{name}"), format);
        options["types"] = json!({ "n": "integer" });
        assert!(read_with_restarts(&with(options), &["n"], 40_000) == Vec::from_iter(0..40_000));
    }

    let mut topology = TopologyBuilder::new("refused");
    let mut wrong = spout("in/*", "csv");
    wrong["s3"]["secret_access_key"] = "hunter22".into();
    with::<FileSpoutOptions>(wrong).add_to(&mut topology, "in").unwrap().outputs(["n"]);
    let error = topology.run().map(drop).unwrap_err().to_string();
    assert!(error.contains("SignatureDoesNotMatch") && !error.contains("hunter22"), "{error}");
}

#[test]
fn a_followed_pattern_reads_each_new_file_once_and_reports_one_that_is_replaced() {
    let part_of = |n: i64| {
        let (folder, _) = write(&["n"], vec![vec![n.into()]], parquet("a".as_ref()));
        fs::read(&files(folder.path())[0]).unwrap()
    };
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let topology = || {
        let mut topology = TopologyBuilder::new("follow");
        let mut options: FileSpoutOptions = with(parquet(&folder.path().join("*")));
        options.follow = true;
        options.add_to(&mut topology, "in").unwrap().outputs(["n"]).parallelism(2);
        topology
    };
    let next = |running: &mut TopologyHarness| {
        let mut seen = Vec::new();
        running.run_until(|running| {
            seen.extend(shown(running.drain("in")));
            !seen.is_empty()
        });
        seen
    };
    put("a", &part_of(1));
    put("b", &part_of(2)[..20]);
    let mut running = TopologyHarness::new(topology());
    assert_eq!(next(&mut running), ["[1]"]);
    put("b", &part_of(2));
    assert_eq!(next(&mut running), ["[2]"]);
    running.replace(topology());
    put("b", &part_of(3));
    assert_eq!(next(&mut running), ["[3]"]);
    assert!(running.errors("in").concat().contains("has been replaced"));
}
