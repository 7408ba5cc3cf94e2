//! What a node does for the dashboard: it serves its files, and makes a bundle of an upload.

use flate2::write::GzEncoder;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Cluster, wait_until};
use crate::security::guarded_node;

const COPY: &str = "
name: job
spouts: [{ id: lines, kind: file, with: { path: in/put.txt } }]
bolts: [{ id: out, kind: file, input: lines, with: { path: out.jsonl } }]
";

fn tar_gz(files: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        header.set_cksum();
        tar.append(&header, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

#[test]
fn the_dashboards_files_need_no_token_and_nothing_else_comes_with_them() {
    let cluster = guarded_node(&[]);
    let node = &cluster.nodes[0];
    node.start();
    let get = |path| node.request_with(None, Method::GET, path);
    for (path, kind) in [("/", "text/html"), ("/assets/main.js", "text/javascript")] {
        let reply = get(path).send().unwrap();
        let header = |name| reply.headers()[name].to_str().unwrap();
        assert_eq!(reply.status(), 200);
        assert!(header("content-type").starts_with(kind));
        assert!(header("content-security-policy").starts_with("default-src 'none'"));
        assert_eq!(get(path).header("if-none-match", header("etag")).send().unwrap().status(), 304);
    }
    for path in ["/assets/types.d.ts", "/assets/..%2fapi/v1/cluster/summary", "/assets/"] {
        assert_eq!(get(path).send().unwrap().status(), 401, "{path}");
    }

    // `Basic` would have the browser put its own prompt over the login page.
    let refusal = get("/api/v1/cluster/summary").header("x-requested-with", "dashboard");
    let refusal = refusal.send().unwrap();
    let ways: Vec<_> = refusal.headers().get_all("www-authenticate").iter().collect();
    assert_eq!(ways, ["Bearer realm=\"storm-node\""]);
}

#[test]
fn a_topology_file_is_posted_with_its_resources_and_a_bad_archive_leaves_nothing() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let post = |route, body| node.post(route, "application/gzip", body);
    let yaml = ("topology.yaml", COPY);
    let input = ("resources/in/put.txt", "one\ntwo\n");
    let whole = tar_gz(&[yaml, input]);
    let huge = format!("{COPY}#{}", " ".repeat(1 << 20));
    for (body, cause) in [
        (tar_gz(&[("topology.yaml", &COPY.replace("input", "inptu")), input]), "topology.yaml:4"),
        (tar_gz(&[("topology.yaml", &huge), input]), "1 MiB"),
        (tar_gz(&[yaml, input, ("resources/../../escaped", "")]), "leads outside"),
        (tar_gz(&[yaml, input, ("notes.txt", "")]), "\"notes.txt\" does not belong"),
        (tar_gz(&[("notes.txt", ""), yaml, input]), "either topology.yaml"),
        (tar_gz(&[yaml, input, yaml]), "comes twice"),
        (whole[..whole.len() - 6].to_vec(), "tar.gz"),
    ] {
        let (status, reply) = post("topology", body);
        let message = reply["errorMessage"].as_str().unwrap_or_default();
        assert!(status == 400 && message.contains(cause), "{cause}: {status} {reply}");
        assert!(!message.contains(cluster.root().to_str().unwrap()), "{message}");
    }
    assert_eq!(node.get("topology/summary")["topologies"], json!([]));

    // As `tar -czf - .` writes it on macOS.
    let dotted = tar_gz(&[
        ("./resources/in/put.txt", input.1),
        ("./._topology.yaml", "\0"),
        ("./topology.yaml", COPY),
    ]);
    assert_eq!(post("topology", dotted).0, 200);
    wait_until("both lines are acked", || cluster.acked("job") == 2);
    assert_eq!(post("topology/job/update?dryRun", whole).0, 200);
    assert_eq!(node.data_dir.join("blobs/incoming").read_dir().unwrap().count(), 0);
}
