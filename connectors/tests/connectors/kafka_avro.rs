//! Avro in the Kafka spout and sink, against a real broker and Confluent's Python client.

use std::process::Command;

use serde_json::{Value as Json, json};
use storm_connectors::kind::{Kind, Place};
use storm_connectors::{KafkaSinkOptions, KafkaSpoutOptions};
use storm_runtime::testing::TopologyHarness;
use storm_runtime::{Guarantee, Timestamp, TopologyBuilder};
use storm_servers::{Avro, Kafka, PASSWORD, Registry, USER};

use crate::services::run_with_clock;
use crate::{add_rows, shown, watch, with};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python");
const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/connectors/confluent.py");
const NUMBER: &str =
    r#"{"type": "record", "name": "N", "fields": [{"name": "n", "type": "long"}]}"#;

/// Makes the topic, and the options of a spout or a sink for it.
fn avro<T: serde::de::DeserializeOwned>(topic: &str, registry: Json, mut options: Json) -> T {
    let kafka = Kafka::shared();
    kafka.create_topic(topic, 1, &[]);
    options["brokers"] = json!([kafka.address()]);
    options["format"] = "avro".into();
    options["registry"] = registry;
    with(options)
}

#[test]
#[ignore = "needs Kafka and confluent-kafka: run .ci/servers and .ci/python"]
fn confluents_client_and_the_connector_read_what_the_other_has_written() {
    let registry = Registry::secure();
    let folder = tempfile::tempdir().unwrap();
    let ca = folder.path().join("ca.pem");
    std::fs::write(&ca, registry.certificate.as_ref().unwrap()).unwrap();
    let python = |arguments: &str| {
        let login = format!("{USER}:{PASSWORD}");
        let settings =
            json!({ "url": registry.url(), "ssl.ca.location": ca, "basic.auth.user.info": login });
        let mut command = Command::new(PYTHON);
        command.args([CLIENT, &Kafka::shared().address(), &settings.to_string()]);
        let output = command.args(arguments.split(' ')).env("NO_PROXY", "*").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let lines = String::from_utf8(output.stdout).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Json>>()
    };
    let access = |password| json!({ "url": registry.url(), "username": USER, "password": password, "tls": { "ca": ca } });
    let source: KafkaSpoutOptions =
        avro("theirs", access(PASSWORD), json!({ "topics": ["theirs"], "end": "latest" }));
    python("write theirs");

    let mut topology = TopologyBuilder::new("theirs");
    topology.guarantee(Guarantee::ExactlyOnce);
    let outputs = "quantity currency note items at day time uuid state tags customer.referrer.name kafka_key kafka_headers";
    source.add_to(&mut topology, "in").unwrap().outputs(outputs.split(' '));
    let read = watch(&mut topology, "read", "in");
    let mut whole = source.clone();
    whole.group = Some("whole".into());
    whole.add_to(&mut topology, "whole").unwrap().outputs([
        "kafka_key",
        "kafka_value",
        "at",
        "kafka_headers",
    ]);
    let derived = json!({ "topic": "derived", "key": "currency", "key_format": "avro",
        "timestamp": "at", "headers": { "x-state": "state" } });
    let derived: KafkaSinkOptions = avro("derived", access(PASSWORD), derived);
    derived.add_to(&mut topology, "derived").unwrap().global_grouping("in");
    let copies = json!({ "topic": "copies", "key": "kafka_key", "value": "kafka_value", "timestamp": "at",
        "key_schema": registry.versions("theirs-key")[0], "subject": "theirs-value", "schema": "latest",
        "headers": "kafka_headers" });
    let copies: KafkaSinkOptions = avro("copies", access(PASSWORD), copies);
    copies.add_to(&mut topology, "copies").unwrap().global_grouping("whole");
    let mut harness = TopologyHarness::new(topology);
    run_with_clock(&mut harness, |harness| harness.is_finished());
    harness.finish();

    let shared = r#""2026-03-01T09:30:00.25Z","1969-07-20","23:59:59.000001","00000000-0000-0000-0000-000000000001","PAID",{"a":null,"b":0.5,"c":true},"Ann""#;
    let large = "-12345678901234567890123456.78";
    assert_eq!(
        read(),
        [
            format!(
                r#"[1099511627776,"JPY","none",[{{"off":5,"price":{large}}}],{shared},{{"id":1}},{{"trace":"t1"}}]"#
            ),
            format!(
                r#"[3,"EUR","gift",[{{"off":0,"price":12.50}}],{shared},{{"id":0}},{{"trace":"t0"}}]"#
            ),
        ]
    );

    let back = python("read derived 2 copies 2");
    let millis = 1_772_357_400_250i64;
    let at = "2026-03-01 09:30:00.250000+00:00";
    let tags = json!({ "a": null, "b": 0.5, "c": true });
    let uuid = "00000000-0000-0000-0000-000000000001";
    let first = json!({ "quantity": 3, "currency": "EUR", "note": "gift", "at": at, "day": "1969-07-20",
        "items": [{ "off": 0, "price": "12.500000000" }], "time": "23:59:59.000001", "uuid": uuid,
        "state": "PAID", "tags": tags, "customer_referrer_name": "Ann", "kafka_key": { "id": 0 },
        "kafka_headers": { "trace": "t0" } });
    assert_eq!(back[0], json!(["EUR", first, [["x-state", "b'PAID'"]], millis]));
    assert_eq!(back[1][1]["items"][0]["price"], format!("{large}0000000"));
    let second = json!({ "quantity": 1i64 << 40, "currency": "JPY", "at": at, "day": "1969-07-20",
        "items": [{ "off": 5, "price": large }], "time": "23:59:59.000001", "uuid": uuid, "state": "PAID",
        "tags": tags, "customer": { "name": "Zoë", "referrer": { "name": "Ann", "referrer": null } } });
    assert_eq!(back[3], json!([{ "id": 1 }, second, [["trace", "b't1'"]], millis]));
    assert_eq!(back[2][1]["quantity"], 3);

    let connect = |registry: Json| {
        let mut options = source.clone();
        options.registry = Some(with(registry));
        options.connect(&Place { inputs: &[], outputs: None }, ".".as_ref()).unwrap()
    };
    assert!(connect(access(PASSWORD)).unwrap().contains("the schema registry at 127.0.0.1"));
    let wrong = connect(access("hunter2")).unwrap_err();
    assert!(wrong.contains("401") && !wrong.contains("hunter2"), "{wrong}");
    assert!(connect(json!({ "url": registry.url() })).unwrap_err().contains("certificate"));
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn a_bad_record_is_rejected_and_a_registry_that_is_down_costs_none() {
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let topic = format!("outage-{guarantee:?}");
        let registry = Registry::new();
        let options = json!({ "topics": [topic], "types": { "n": "float" } });
        let options: KafkaSpoutOptions = avro(&topic, json!({ "url": registry.url() }), options);
        let id = registry.register("numbers", NUMBER);
        let number = |n| Avro::with_schema(id).long(n).as_ref().to_vec();
        let unknown = Avro::with_schema(77).long(1).as_ref().to_vec();
        let values =
            [number(1), unknown, br#"{"n": 1}"#.into(), number(300)[..6].into(), number(2)];
        Kafka::shared().produce(&topic, values.map(|value| (0, value)));
        registry.set_down(true);

        let mut topology = TopologyBuilder::new(&topic);
        topology.guarantee(guarantee).config("topology.enable.message.timeouts", false);
        options.add_to(&mut topology, "in").unwrap().outputs(["n"]);
        let good = watch(&mut topology, "good", "in");
        let bad = watch(&mut topology, "bad", ("in", "__errors"));
        let mut harness = TopologyHarness::new(topology);
        run_with_clock(&mut harness, |harness| {
            harness.errors("in").iter().any(|it| it.contains("cannot reach the schema registry at"))
        });
        if guarantee == Guarantee::ExactlyOnce {
            harness.checkpoint();
            harness.roll_back();
        }
        registry.set_down(false);
        run_with_clock(&mut harness, |_| good().len() + bad().len() >= 5);
        assert_eq!(good(), ["[1.0]", "[2.0]"], "{guarantee:?}");
        let bad = bad().concat();
        for cause in ["no schema with the id 77", "it looks like JSON", "the bytes end too soon"] {
            assert!(bad.contains(cause), "{bad}");
        }
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn rows_and_log_lines_are_read_and_avro_that_is_read_as_text_is_named() {
    let kafka = Kafka::shared();
    let line = r#"10.0.0.1 - - [01/Mar/2026:09:30:00 +0000] "GET /a HTTP/1.1" 200 5"#;
    for (format, value, outputs, expected) in [
        ("json", r#"{"b": 2, "a": "x"}"#, ["a", "kafka_offset", "b"], r#"["x",0,2]"#),
        ("csv", "\"x,y\",2\r\n", ["a", "kafka_offset", "b"], r#"["x,y",0,"2"]"#),
        ("nginx", line, ["path", "kafka_offset", "status"], r#"["/a",0,200]"#),
    ] {
        let topic = format!("format-{format}");
        kafka.create_topic(&topic, 1, &[]);
        let avro = [1, 300].map(|n| Avro::with_schema(7).long(n));
        kafka.produce(
            &topic,
            [value.as_bytes(), avro[0].as_ref(), avro[1].as_ref()].map(|it| (0, it)),
        );
        let options = json!({ "brokers": [kafka.address()], "topics": [topic], "format": format, "end": "latest" });
        let mut topology = TopologyBuilder::new(&topic);
        with::<KafkaSpoutOptions>(options).add_to(&mut topology, "in").unwrap().outputs(outputs);
        let bad = watch(&mut topology, "bad", ("in", "__errors"));
        let mut harness = TopologyHarness::new(topology);
        run_with_clock(&mut harness, |harness| harness.is_finished());
        assert_eq!(shown(harness.drain("in"))[..1], [expected]);
        assert_eq!(bad().concat().matches("looks like Avro in Confluent's wire format").count(), 2);
    }
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn the_sink_waits_for_its_registry_and_rejects_only_what_its_schema_or_the_broker_refuses() {
    let registry = Registry::new();
    let run = |topic: &str, mut options: Json, until: &dyn Fn(&TopologyHarness) -> bool| {
        options["topic"] = topic.into();
        let now = Timestamp::now().unix_micros() / 1000;
        let next_year = now + 365 * 86_400_000;
        let rows = json!([[1, now], ["x", now], [2, next_year], ["3", null], [4, "soon"]]);
        let mut topology = TopologyBuilder::new(topic);
        add_rows(&mut topology, "rows", &["n", "at"], rows);
        let options: KafkaSinkOptions = avro(topic, json!({ "url": registry.url() }), options);
        options.add_to(&mut topology, "out").unwrap().global_grouping("rows");
        let rejected = watch(&mut topology, "rejected", ("out", "__errors"));
        run_with_clock(&mut TopologyHarness::new(topology), |harness| until(harness));
        rejected().concat()
    };
    registry.set_down(true);
    let rejected = run("given", json!({ "schema": NUMBER, "timestamp": "at" }), &|harness| {
        if harness.errors("out").iter().any(|it| it.contains("cannot reach the schema registry")) {
            registry.set_down(false);
        }
        harness.is_finished()
    });
    let written = Kafka::shared().read("given").into_iter().map(|[_, value]| value.unwrap());
    assert_eq!(crate::sorted(written.collect()), ["\0\0\0\0\x01\x02", "\0\0\0\0\x01\x06"]);
    for cause in [
        "cannot be written as a long",
        "further from the broker's clock",
        "no time after 1970",
        r#""n":2"#,
    ] {
        assert!(rejected.contains(cause), "{rejected}");
    }

    run("narrow", json!({ "subject": "given-value" }), &|harness| {
        harness.errors("out").iter().any(|it| it.contains("its latest schema has no field \"at\""))
    });
    assert_eq!(run("widened", json!({}), &TopologyHarness::is_finished), "");
    assert_eq!(
        (Kafka::shared().read("widened").len(), registry.versions("widened-value").len()),
        (5, 3)
    );
}

#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn nested_records_lose_no_field_to_a_derived_schema_or_to_the_subjects() {
    let registry = Registry::new();
    let access = json!({ "url": registry.url() });
    let order = |id: &str| {
        let since = json!({ "type": "long", "logicalType": "timestamp-millis" });
        let fields =
            json!([{ "name": id, "type": ["null", "long"] }, { "name": "since", "type": since }]);
        let customer = json!({ "type": "record", "name": "Customer", "fields": fields });
        json!({ "type": "record", "name": "Order", "fields": [{ "name": "customer", "type": customer }] }).to_string()
    };
    let id = registry.register("nested-value", &order("user_id"));
    registry.register("respelled-value", &order("userId"));
    registry.register("unplaced-value", &order("number"));
    let source: KafkaSpoutOptions =
        avro("nested", access.clone(), json!({ "topics": ["nested"], "end": "latest" }));
    Kafka::shared().produce("nested", [(0, Avro::with_schema(id).long(1).long(7).long(1000))]);
    let mut topology = TopologyBuilder::new("nested");
    source.add_to(&mut topology, "in").unwrap().outputs(["customer"]);
    for topic in ["clashing", "respelled", "unplaced"] {
        let sink: KafkaSinkOptions = avro(topic, access.clone(), json!({ "topic": topic }));
        sink.add_to(&mut topology, topic).unwrap().global_grouping("in");
    }
    let rejected = watch(&mut topology, "rejected", ("unplaced", "__errors"));
    let mut harness = TopologyHarness::new(topology);
    run_with_clock(&mut harness, |harness| harness.is_finished());
    harness.finish();
    assert!(
        rejected().concat().contains(r#"Customer has no field \"user_id\""#),
        "{:?}",
        rejected()
    );

    let mut again = source;
    again.topics = vec!["clashing".into(), "respelled".into()];
    let mut topology = TopologyBuilder::new("nested-again");
    again.add_to(&mut topology, "in").unwrap().outputs(["customer.user_id", "customer.since"]);
    let read = watch(&mut topology, "read", "in");
    run_with_clock(&mut TopologyHarness::new(topology), |harness| harness.is_finished());
    assert_eq!(read(), [r#"[7,"1970-01-01T00:00:01Z"]"#; 2]);
}

#[test]
fn a_schema_that_is_a_map_gets_the_defaults_that_a_topology_file_gives_as_text() {
    let record = |absent: Json, number: Json| {
        json!({ "type": "record", "name": "A", "fields": [
            { "name": "a", "type": ["null", "string"], "default": absent },
            { "name": "b", "type": "double", "default": number },
            { "name": "c", "type": "string", "default": "null" },
        ] })
    };
    let schema = record("null".into(), "1.50".into());
    let sink: KafkaSinkOptions =
        with(json!({ "brokers": ["b:1"], "topic": "t", "schema": schema }));
    assert_eq!(sink.schema, Some(record(Json::Null, json!(1.5)).to_string()));
}
