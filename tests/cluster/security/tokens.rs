//! Who gets in, and what those who do not are told.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use flate2::write::GzEncoder;
use reqwest::Method;
use serde_json::{Value, json};

use super::guarded_node;
use crate::harness::{Cluster, FIXTURE, Sandbox, wait_until};

const OTHER: &str = "9b1e64c07a3d4f58b2c6e0917d5a83f4";
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wordcount/topology.yaml");

#[test]
fn a_node_does_not_start_beyond_loopback_without_a_token_or_anywhere_with_a_bad_one() {
    let sandbox = Sandbox::new();
    // Kept for documentation, so no machine has it and nothing could come to listen on it.
    sandbox.cli(["--listen", "192.0.2.1:8080"]).fails(2, "storm-node token FILE");
    sandbox.cli(["token", "token"]).succeeds();
    sandbox.cli(["token", "reader", "--read-only-for", "token"]).succeeds();
    sandbox.write("weak", "hunter2\n");
    for (file, cause) in [("weak", "weak token"), ("reader", "read-only"), ("gone", "cannot read")]
    {
        let said = sandbox.cli(["--listen", "127.0.0.1:0", "--token-file", file]).fails(2, cause);
        assert!(!said.contains("hunter2"));
    }
    assert!(!sandbox.path("storm-local").exists());

    let token = sandbox.read("token");
    sandbox.cli(["token", "token"]).fails(1, "exists");
    assert_eq!(sandbox.read("token"), token);
    assert_eq!(sandbox.path("token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn every_route_but_the_health_checks_needs_a_token_and_the_read_only_one_only_reads() {
    let cluster = guarded_node(&[]);
    let node = &cluster.nodes[0];
    let reader = cluster.read("reader");
    node.start();
    let document = node.get("openapi.json");
    assert_eq!(document["components"]["securitySchemes"]["bearer"]["scheme"], "bearer");
    assert_eq!(document["paths"]["/readyz"]["get"]["security"], json!([]));
    let mut routes = vec![
        (Method::POST, "/peer/v1/raft".to_owned()),
        (Method::POST, "/peer/v1/call".into()),
        (Method::POST, "/peer/v1/drpc".into()),
        (Method::GET, "/peer/v1/blob/00".into()),
        (Method::GET, "/no/such/route".into()),
    ];
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = item.as_object().unwrap().keys().map(|it| it.to_uppercase().parse().unwrap());
        routes.extend(methods.map(|method| (method, path.replace(['{', '}'], ""))));
    }
    assert!(routes.len() > 30);
    for (method, path) in routes {
        // No spout serves this function, so a call would wait.
        let path = if path.starts_with("/drpc/") { format!("{path}?timeout=0") } else { path };
        let send = |token| node.request_with(token, method.clone(), &path).send().unwrap();
        let is_open = path == "/healthz" || path == "/readyz";
        for reply in [None, Some(OTHER)].map(send) {
            assert_eq!(reply.status(), if is_open { 200 } else { 401 }, "{method} {path}");
            assert!(is_open || reply.json::<Value>().unwrap()["errorMessage"].is_string());
        }
        let closed = [
            "backup",
            "dead-letters",
            "/definition",
            "/drpc",
            "/logs",
            "/no/such",
            "peer",
            "/readiness",
            "/state",
            "/tap",
        ];
        let is_kept = method != Method::GET || closed.iter().any(|it| path.contains(it));
        let read = send(Some(reader.trim())).status();
        assert!(read != 401 && (read == 403) == is_kept, "{method} {path}: {read}");
        let full = send(node.token.as_deref()).status();
        assert!(full != 401 && full != 403, "{method} {path}: {full}");
    }

    // A browser sends its password along with whatever any page asks for.
    let summary = |name, value| {
        let request = node.request_with(None, Method::GET, "/api/v1/cluster/summary");
        request.basic_auth("me", Some(reader.trim())).header(name, value).send().unwrap().status()
    };
    assert_eq!(summary("host", "storm.example"), 200);
    assert_eq!(summary("origin", "http://other.example"), 403);
}

#[test]
fn a_command_says_what_is_wrong_with_its_token() {
    let mut cluster = guarded_node(&[]);
    cluster.nodes[0].start();
    cluster.write("other", OTHER);
    cluster.write("windows", &format!("\u{feff}{}\r\n", cluster.read("token").trim()));
    cluster.cli(["token", "other-reader", "--read-only-for", "other"]).succeeds();

    cluster.cli(["submit", EXAMPLE, "--inactive", "--token-file", "windows"]).succeeds();
    assert!(cluster.cli(["list", "--token-file", "reader"]).succeeds().contains("wordcount"));
    for command in [["kill", "wordcount"], ["submit", EXAMPLE], ["backup", "saved"]] {
        cluster.cli(command.into_iter().chain(["--token-file", "reader"])).fails(1, "read-only");
    }
    for file in ["other", "other-reader"] {
        cluster.cli(["list", "--token-file", file]).fails(1, "a different token");
    }
    let mut bare = cluster.command();
    bare.env_remove("STORM_TOKEN_FILE").args(["submit", EXAMPLE]);
    cluster.spawn(&mut bare).finish().fails(1, "give --token-file");

    let open = cluster.add_node(&[]);
    (open.flags, open.env) = Default::default();
    open.start();
    cluster.cli(["list", "--cluster", &cluster.nodes[1].address]).fails(1, "it has no token");
}

#[test]
fn a_node_whose_token_does_not_fit_says_so_and_stays_out() {
    let mut cluster = guarded_node(&[]);
    cluster.write("other", OTHER);
    let first = cluster.nodes[0].address.clone();
    cluster.add_node(&["--join", &first, "--token-file", "other"]);
    cluster.add_node(&["--join", &first]).env.clear();
    // This one has the token, and calls the one before, which has none.
    cluster.add_node(&[]);
    cluster.nodes.iter().for_each(|node| node.spawn());
    let causes = ["a different token", "it needs the cluster's token", "it has no token"];
    for (node, cause) in cluster.nodes[1..].iter().zip(causes) {
        wait_until(&format!("a node says {cause:?}"), || node.log().contains(cause));
    }
    let nodes = cluster.cli(["nodes", "--json"]).json();
    assert_eq!(nodes["supervisors"].as_array().unwrap().len(), 1);
}

pub fn callers_that_show_no_token_are_hung_up_on_and_keep_nobody_out() {
    let cluster = guarded_node(&[]);
    cluster.nodes[0].start();
    let beginnings: [&[u8]; 3] = [b"", b"\x16\x03\x01", b"GET /api/v1/cluster/summary HT"];
    let stall = |beginning: &&[u8]| {
        let mut socket = TcpStream::connect(&cluster.nodes[0].address).unwrap();
        socket.write_all(beginning).unwrap();
        socket
    };
    let stalled: Vec<_> = beginnings.iter().cycle().take(300).map(stall).collect();
    cluster.cli(["list"]).succeeds();
    for mut socket in stalled {
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        if let Err(error) = socket.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
        }
    }
}

#[test]
fn a_program_built_without_tls_is_refused_with_the_way_to_mend_it() {
    let cluster = guarded_node(&[]);
    cluster.nodes[0].start();
    // The tests' own build of the runtime has the feature, so this stands in for one without.
    let platform = format!("{}-linux", std::env::consts::ARCH);
    let program = json!({ "platform": platform, "args": [], "protocol": 1, "tls": false });
    let manifest = json!({ "version": 1, "spec": { "name": "plain" }, "program": program });
    cluster.write("bundle/manifest.json", &manifest.to_string());
    std::fs::write(cluster.path("bundle/program"), &std::fs::read(FIXTURE).unwrap()[..4096])
        .unwrap();
    let mut bundle = tar::Builder::new(GzEncoder::new(Vec::new(), Default::default()));
    for name in ["manifest.json", "program"] {
        bundle.append_path_with_name(cluster.path("bundle").join(name), name).unwrap();
    }
    let bundle = bundle.into_inner().unwrap().finish().unwrap();
    let (status, reply) = cluster.nodes[0].post("topology", "application/gzip", bundle);
    assert_eq!(status, 400);
    assert!(reply.to_string().contains("storm-runtime's `tls` feature"), "{reply}");
    assert_eq!(cluster.cli(["list", "--json"]).json()["topologies"], json!([]));
}

#[test]
fn workers_outlast_a_restart_of_their_node_but_not_a_change_of_token() {
    let mut cluster = Cluster::with_token();
    cluster.add_node(&[]).start();
    cluster.submit_fixture("steady", &["-c", "topology.workers=2"]);
    cluster.wait_for_flow();
    let workers = cluster.wait_for_workers(2);
    let restart = || {
        cluster.nodes[0].stop(rustix::process::Signal::TERM);
        cluster.nodes[0].start();
    };
    restart();
    assert_eq!(cluster.workers(), workers);

    cluster.write("token", OTHER);
    restart();
    wait_until("the old workers are gone", || workers.iter().all(|worker| !worker.is_alive()));
    cluster.wait_for_workers(2);
    let restarted = cluster.delivered().len();
    wait_until("numbers flow again", || cluster.delivered().len() > restarted + 100);
}
