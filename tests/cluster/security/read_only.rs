//! What the read-only token is shown of a topology that quotes its records wherever it can.

use reqwest::Method;

use super::guarded_node;
use crate::harness::wait_until;
use crate::multilang::write_named_job;

/// Every record, the input's file name and some config have this text.
const PRIVATE: &str = "Quince73";

const TELLING: &str = "\
guarantee: exactly-once
config:
  customer: Quince73
  topology.environment: { CUSTOMER: Quince73 }
  topology.public.metrics: [seen*]
spouts:
  - { id: lines, kind: file, with: { path: Quince73.txt, follow: true } }
bolts:
  - { id: quotes, SHELL(quotes), input: lines }
  - { id: tally, SHELL(tally) }
streams:
  - { from: lines, to: tally, grouping: { type: FIELDS, args: [line] } }
";

const QUOTES: &str = r#"
for tup in inputs():
    record = tup["tuple"][0]
    send("metrics", name="seen.all", params=1)
    send("metrics", name="by." + record, params=1)
    if first_time("quoted"):
        send("log", msg="got " + record)
        send("error", msg="cannot take " + record)
        sys.exit("gave up on " + record)
    ack(tup)
"#;

#[test]
fn the_read_only_token_sees_figures_and_no_record_key_log_or_setting_of_the_user() {
    let mut cluster = guarded_node(&["--config", "storm.yaml"]);
    cluster.write("storm.yaml", &format!("db.login: {PRIVATE}"));
    cluster.add_node(&[]);
    cluster.nodes.iter().for_each(|node| node.start());
    write_named_job(
        &cluster,
        "job",
        TELLING,
        &[("quotes", QUOTES), ("tally", "for tup in inputs(): ack(tup)")],
    );
    cluster.write("job/resources/Quince73.txt", &format!("{PRIVATE}\n").repeat(5000));
    cluster.cli(["submit", "job/topology.yaml", "-c", "topology.workers=2"]).succeeds();
    let failing = "setup: [sh, -c, 'echo Quince73; exit 1']\n\
                   spouts: [{ id: lines, kind: file, with: { path: /dev/null } }]";
    cluster.submit_yaml("failing", failing);

    let get = |node: usize, token: &str, path: &str| {
        let reply =
            cluster.nodes[node].request_with(Some(token), Method::GET, path).send().unwrap();
        (reply.status(), reply.text().unwrap())
    };
    let [full, reader] = ["token", "reader"].map(|file| cluster.read(file).trim().to_owned());
    for (path, text) in [
        ("/api/v1/topology/job/component/quotes", "cannot take Quince73"),
        ("/api/v1/topology/job/component/tally", "\"key\":\"Quince73"),
        ("/api/v1/topology/failing", PRIVATE),
        ("/api/v1/cluster/configuration", PRIVATE),
        ("/api/v1/cluster/doctor", PRIVATE),
        ("/metrics?scope=cluster", "by.Quince73"),
    ] {
        wait_until(&format!("{path} shows {text}"), || get(0, &full, path).1.contains(text));
    }

    let document = cluster.get("openapi.json");
    let mut paths = vec!["/metrics?scope=cluster".to_owned()];
    paths.push("/api/v1/supervisor?host=127.0.0.1".into());
    for route in document["paths"].as_object().unwrap().keys() {
        for (id, component) in [("job", "quotes"), ("job", "tally"), ("failing", "lines")] {
            paths.push(route.replace("{id}", id).replace("{component}", component));
        }
    }
    for (node, path) in paths.iter().flat_map(|path| [(0, path), (1, path)]) {
        let (status, text) = get(node, &reader, path);
        assert!(!status.is_server_error() && !text.contains("are missing"), "{path}: {text}");
        assert!(!text.contains(PRIVATE), "{path}: {text}");
    }

    wait_until("the read-only token sees the figures", || {
        let (_, metrics) = get(1, &reader, "/metrics?scope=cluster");
        metrics.contains("name=\"seen.all\"") && metrics.contains("storm_bolt_executed_total")
    });
    let cli = |args: &[&str]| cluster.cli(args.iter().chain(&["--token-file", "reader"]));
    let status = cli(&["status", "job"]).succeeds();
    assert!(status.contains("hidden from the read-only token"), "{status}");
    cli(&["logs", "job"]).fails(1, "read-only");
}
