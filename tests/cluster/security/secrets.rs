//! `${secret:NAME}`, and all the places where neither a secret nor a token may turn up.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use reqwest::Method;

use super::{guarded_node, holds};
use crate::harness::{Cluster, FIXTURE, Sandbox, wait_until};

/// The part that stays the same however the secret is quoted.
const CORE: &str = "Zq7vTangerine41x";
const SECRET: &str = "a\"Zq7vTangerine41x";

/// `setup` and the child both print what they are given. The file spout's path is a secret too.
const CHATTY: &str = r#"
name: chatty
setup: [sh, -c, 'echo "setup has $DB"; echo "$DB" | wc -c > $SANDBOX/length']
config:
  topology.environment: { DB: "db://${secret:DB}@host" }
spouts:
  - { id: lines, kind: file, with: { path: "${secret:BOOK}" } }
bolts:
  - { id: out, kind: file, input: lines, with: { path: $SANDBOX/out.jsonl } }
  - id: child
    kind: shell
    input: lines
    with:
      command: [sh, -c, 'echo "child has $DB and $OWN" >&2; exit 1']
      env: { OWN: "${secret:DB}" }
"#;

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// A file's bytes, and what they unpack to.
fn contents(path: &Path) -> Vec<u8> {
    let bytes = fs::read(path).unwrap_or_default();
    let mut unpacked = Vec::new();
    let _ = GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked);
    [bytes, unpacked].concat()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn neither_a_secret_nor_a_token_is_stored_logged_answered_or_handed_down() {
    let mut cluster = guarded_node(&["--secrets-dir", "vault", "--slots", "1"]);
    cluster.add_node(&["--secrets-dir", "vault", "--slots", "1"]);
    let [token, reader] = ["token", "reader"].map(|file| cluster.read(file).trim().to_owned());
    cluster.write("vault/DB", &format!("{SECRET}\r\n"));
    cluster.nodes.iter().for_each(|node| node.start());
    let flags = ["-c", "password=${secret:DB}", "-c", "topology.workers=2"];
    cluster.submit_fixture("leaky", &flags);

    wait_until("both failures are heard", || cluster.journal("failed: ").len() == 2);
    assert_eq!(cluster.journal("length: ")[0], SECRET.len().to_string());
    assert!(cluster.read("journal").contains("denied ***"));
    cluster.wait_for_status("leaky", "gave up on ***");
    wait_until("the log has every line, redacted", || {
        let log = cluster.cli(["logs", "leaky"]).succeeds();
        ["logged \"***\"", "printed ***", "refused ***"].iter().all(|line| log.contains(line))
    });
    cluster.cli(["backup", "saved"]).succeeds();

    let mut seen = Vec::new();
    let pages = ["", "/metrics", "/component/careless"].map(|page| format!("topology/leaky{page}"));
    for page in pages.iter().map(String::as_str).chain(["cluster/configuration", "cluster/events"])
    {
        let reply = cluster.nodes[1].request(Method::GET, &format!("/api/v1/{page}")).send();
        seen.push((page.into(), reply.unwrap().error_for_status().unwrap().text().unwrap().into()));
    }
    let metrics = cluster.nodes[1].request(Method::GET, "/metrics?scope=cluster").send();
    seen.push(("/metrics".into(), metrics.unwrap().text().unwrap().into()));
    let processes = cluster.processes();
    assert!(processes.len() >= 4, "two nodes and two workers");
    let in_proc = |pid| ["cmdline", "environ"].map(|file| format!("/proc/{pid}/{file}").into());
    let mut files = files_in(cluster.root());
    files.retain(|file| !["token", "reader", "vault/DB"].iter().any(|own| file.ends_with(own)));
    assert!(files.iter().any(|file| file.ends_with("launch.json") && mode(file) == 0o600));
    files.extend(processes.iter().flat_map(|process| in_proc(process.pid)));
    seen.extend(files.into_iter().map(|file| (file.display().to_string(), contents(&file))));
    for (place, bytes) in &seen {
        for (what, text) in [("the secret", CORE), ("the token", &token), ("a token", &reader)] {
            assert!(!holds(bytes, text), "{what} is in {place}");
        }
    }
    // The search does see into each kind of place.
    for place in ["topology/leaky", "/raft/", "/blobs/", "launch.json"] {
        let text = if place == "/blobs/" { "${secret:DB}" } else { "leaky" };
        assert!(
            seen.iter().any(|(name, bytes)| name.contains(place) && holds(bytes, text)),
            "{place}"
        );
    }
}

#[test]
fn built_ins_setup_and_children_get_their_secrets_once_the_node_has_them() {
    let mut cluster = Cluster::empty();
    cluster.add_node(&[]).env.push(("DB".into(), SECRET.into()));
    cluster.nodes[0].start();
    let book = cluster.write("book.txt", "one line\n");
    cluster.submit_yaml("chatty", CHATTY);
    let status = cluster.wait_for_status("chatty", "is not set here");
    assert!(status.contains("BOOK") && status.contains("node0/secrets/BOOK"), "{status}");

    cluster.write("node0/secrets/BOOK", book.to_str().unwrap());
    wait_until("the book is read", || cluster.read("out.jsonl").contains("one line"));
    assert_eq!(cluster.read("length").trim(), (SECRET.len() + "db://@host\n".len()).to_string());
    cluster.wait_for_status("chatty", "child has db://***@host and ***");
    let log = cluster.cli(["logs", "chatty"]).succeeds();
    assert!(log.contains("setup has db://***@host") && log.contains("child has"), "{log}");
    for file in files_in(cluster.root()) {
        assert!(!holds(&contents(&file), CORE), "the secret is in {}", file.display());
    }
}

#[test]
fn a_local_run_fills_in_and_redacts_secrets_too() {
    let sandbox = Sandbox::new();
    sandbox.write("vault/DB", SECRET);
    sandbox.write("chatty.yaml", CHATTY);
    let run = |args: &[&str], book: Option<PathBuf>| {
        let mut command = sandbox.command();
        command.arg("run").args(args).env("STORM_SECRETS_DIR", "vault");
        sandbox.spawn(command.envs(book.map(|path| ("BOOK", path)))).finish()
    };
    run(&["chatty.yaml"], None).fails(1, "vault/BOOK");
    let book = sandbox.write("book.txt", "one line\n");
    let said = run(&["chatty.yaml"], Some(book)).fails(1, "child has db://***@host and ***");
    assert!(said.contains("setup has db://***@host") && !said.contains(CORE), "{said}");

    let program = [FIXTURE, "-c", "password=${secret:DB}", "--", "leaky", "."];
    let said = run(&program, None).fails(1, "gave up on ***");
    assert!(!said.contains(CORE), "{said}");
    assert_eq!(sandbox.lines("journal")[0], format!("length: {}", SECRET.len()));
}

#[test]
fn no_name_and_no_variable_gives_a_topology_the_token() {
    // As where one mounted folder holds both.
    let mut cluster = guarded_node(&["--secrets-dir", "."]);
    let token = cluster.read("token");
    cluster.nodes[0].env.push(("COPY".into(), token.clone()));
    cluster.nodes[0].start();
    let yaml = |name: &str| {
        let spouts = "spouts: [{ id: lines, kind: file, with: { path: /dev/null } }]";
        format!("config: {{ key: '${{secret:{name}}}' }}\n{spouts}\nname: job")
    };
    for name in ["../token", "STORM_TOKEN_FILE"] {
        cluster.write("bad.yaml", &yaml(name));
        cluster.cli(["submit", "bad.yaml"]).fails(2, "cannot name a secret");
    }
    for name in ["token", "reader", "COPY"] {
        cluster.submit_yaml(&format!("wants-{name}"), &yaml(name));
        cluster.wait_for_status(&format!("wants-{name}"), "holds the cluster's token");
    }
    cluster.submit_fixture("steady", &[]);
    let worker = cluster.wait_for_workers(1).remove(0);
    assert_eq!(["COPY", "STORM_TOKEN_FILE"].map(|name| worker.variable(name)), [None, None]);
}

#[test]
fn a_loose_data_folder_is_tightened_as_far_as_it_is_the_nodes_own() {
    let mut cluster = Cluster::empty();
    let loosen = |path: &Path, mode| {
        fs::create_dir_all(path).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    };
    let [own, shared] = [(); 2].map(|()| cluster.add_node(&[]).data_dir.clone());
    loosen(&own, 0o777);
    loosen(&shared, 0o755);
    loosen(&shared.join("logs"), 0o755);
    let notes = cluster.write("node1/notes.txt", "");
    cluster.nodes.iter().for_each(|node| node.start());
    assert_eq!((mode(&own), mode(&shared)), (0o700, 0o755));
    for path in fs::read_dir(&shared).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(path == notes || mode(&path) & 0o077 == 0, "{}", path.display());
    }

    loosen(&cluster.path("public"), 0o1777);
    let flags = ["--listen", "127.0.0.1:0", "--data-dir", "public"];
    cluster.cli(flags).fails(1, "every user can write to it");
    assert_eq!(files_in(&cluster.path("public")).len(), 0);
}

#[test]
fn a_local_run_keeps_the_token_file_from_setup() {
    let cluster = Cluster::with_token();
    let spouts = "spouts: [{ id: lines, kind: file, with: { path: job.yaml } }]";
    cluster.write("job.yaml", &format!("name: job\nsetup: [sh, -c, 'env > seen']\n{spouts}"));
    let mut command = cluster.command();
    command.args(["run", "job.yaml"]).env("STORM_TOKEN_FILE", "token").env("OTHER", "kept");
    cluster.spawn(&mut command).finish().succeeds();
    let seen = cluster.read("seen");
    assert!(seen.contains("OTHER=kept") && !seen.contains("STORM_TOKEN_FILE"));
}
