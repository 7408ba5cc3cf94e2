//! Passwords that are written out or filled in, and the secrets of other topologies.

use std::fs;

use reqwest::Method;

use crate::harness::{Cluster, FIXTURE, Sandbox, free_address, wait_until};

/// Every password of these tests starts with this.
const MARK: &str = "Medlar";
const SPOUT: &str = "spouts: [{ id: lines, kind: file, with: { path: /dev/null } }]";

/// `setup` prints the passwords that reach its environment, and the child prints its handshake.
const GIVEN_EVERY_WAY: &str = r#"
name: job
setup: [sh, -c, 'echo "setup has $LOGIN"']
config:
  written.password: Medlar1
  store: { url: "redis://app:Medlar2@db/0", pool: 4 }
  login: "app/${db.password}"
  short: "app/${ENV-PIN_KEY}"
  neutral: "${plain}"
  alerts.webhook: https://chat.example.com/to/Medlar9
  chat: https://hooks.example.com/services/T0/B0/Medlar0123456789
  topology.environment: { LOGIN: "app/${ENV-PW}" }
spouts: [{ id: lines, kind: file, with: { path: /dev/null, follow: true } }]
bolts:
  - id: child
    kind: shell
    input: lines
    with:
      command: [sh, -c, 'read conf; echo "child has $conf and $API_KEY" >&2; exit 1']
      env: { API_KEY: Medlar3 }
  - { id: post, kind: webhook, input: lines, with: { url: "http://${hook}/Medlar10" } }
"#;

#[test]
fn no_password_is_shown_however_it_was_given() {
    let mut cluster = Cluster::empty();
    cluster.write("storm.yaml", "db.password: Medlar4\ndb.url: jdbc:x://db/?password=Medlar5");
    let hook = free_address();
    let properties = format!("db.password=Medlar6\nplain=Medlar0123456789abcdef\nhook={hook}");
    cluster.write("job.properties", &properties);
    cluster.write("job.yaml", GIVEN_EVERY_WAY);
    cluster.add_node(&["--config", "storm.yaml"]).start();
    let cli = |name: &str, more: &[&str]| {
        let mut command = cluster.command();
        command.args([name, "job.yaml", "-f", "job.properties", "-e", "-c", "api.token=Medlar7"]);
        cluster.spawn(command.args(more).env("PW", "Medlar8").env("PIN_KEY", "q7z")).finish()
    };
    cli("submit", &[]).succeeds();
    let logs = || cluster.cli(["logs", "job"]).succeeds();
    let mut shown = vec![cluster.wait_for_status("job", "and ***")];
    wait_until("the log has the handshake", || logs().contains("redis://app:***@db/0"));
    assert!(logs().contains("setup has app/***"));
    shown.push(logs());
    shown.push(cli("validate", &["--json"]).succeeds());
    shown.push(cli("run", &[]).fails(1, "child has"));
    shown.push(cluster.nodes[0].log());
    for path in ["topology/job", "cluster/configuration", "cluster/doctor", "cluster/events"] {
        let reply = cluster.nodes[0].request(Method::GET, &format!("/api/v1/{path}")).send();
        shown.push(reply.unwrap().error_for_status().unwrap().text().unwrap());
    }
    shown.iter().for_each(|text| assert!(!text.contains(MARK), "{text}"));
    let config = &cluster.topology("job")["configuration"];
    assert_eq!([&config["db.password"], &config["login"]], ["***", "app/***"]);
    assert_eq!(config["short"], "app/***");
    assert_eq!(config["store"]["pool"], 4);
}

#[test]
fn no_complaint_about_a_file_or_a_flag_quotes_a_password() {
    let sandbox = Sandbox::new();
    sandbox.write("job.properties", "db.password=Medlar1");
    for faulty in [
        "bolts: [{ id: b, kind: sql, input: lines, with: { url: 'postgres://a:Medlar/1@db/x' } }]",
        "bolts: [{ id: b, kind: redis, input: lines, with: { password: Medlar1, oops: 1 } }]",
        "bolts: [{ id: b, kind: redis, input: lines, with: { passwrd: Medlar1 } }]",
        "bolts: [{ id: b, kind: webhook, input: lines, with: { url: 'http://h/Medlar1', oops: 1 } }]",
        "config:\n  db.password: Medlar1: x",
        "config:\n  db.password: \"Medlar1",
        "config: { db.password: tiger,Medlar1 }",
        "bolts: [{ id: b, kind: shell, input: lines, with: { command: [a], env: 'PW=Medlar2' } }]",
        "config: { topology.workers: '${db.password}' }",
    ] {
        sandbox.write("job.yaml", &format!("name: job\n{SPOUT}\n{faulty}"));
        let said = sandbox.cli(["validate", "job.yaml", "-f", "job.properties"]).fails(2, "error");
        assert!(!said.contains(MARK), "{said}");
    }
    sandbox.write("job.yaml", &format!("name: job\n{SPOUT}"));
    for setting in ["db.password:Medlar1", "topology.environment=PW=Medlar1"] {
        let said = sandbox.cli(["validate", "job.yaml", "-c", setting]).fails(2, "error");
        assert!(!said.contains(MARK), "{said}");
    }
    let said = sandbox.cli(["list", "--cluster", "http://me:Medlar1@[::1"]).fails(2, "--cluster");
    assert!(!said.contains(MARK), "{said}");
}

#[test]
fn a_command_that_would_show_a_password_is_refused_with_the_way_to_pass_it() {
    let sandbox = Sandbox::new();
    sandbox.write("job.properties", "db.password=Medlar1\ndb.url=db://app:Medlar2@host");
    for command in [
        "[tool, --password, '${secret:PW}']",
        "[sh, -c, 'tool ${secret:PW}']",
        "[tool, '${db.password}']",
        "[tool, '${db.url}']",
        "[tool, --password, Medlar3]",
        "[tool, --token=Medlar4]",
        "[tool, --token, line]",
    ] {
        let bolt = "id: b, kind: shell, input: lines";
        let shell = format!("bolts: [{{ {bolt}, with: {{ command: {command} }} }}]");
        for (part, way) in [(shell, "`env`"), (format!("setup: {command}"), "topology.environment")]
        {
            sandbox.write("job.yaml", &format!("name: job\n{SPOUT}\n{part}"));
            let said = sandbox.cli(["run", "job.yaml", "-f", "job.properties"]).fails(2, way);
            assert!(said.contains("command line") && !said.contains(MARK), "{said}");
        }
    }
    sandbox
        .cli(["validate", FIXTURE, "--", "steady", "--password=Medlar5"])
        .fails(2, "command line");
}

#[test]
fn a_run_sheds_a_command_line_that_has_a_password() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "one\n");
    let spout = "spouts: [{ id: lines, kind: file, with: { path: in.txt, follow: true } }]";
    let bolt = "bolts: [{ id: out, kind: stdout, input: lines }]";
    sandbox.write("job.yaml", &format!("name: job\n{spout}\n{bolt}"));
    let run = sandbox.spawn(sandbox.command().args(["run", "job.yaml", "-c", "db.pass=Medlar1"]));
    wait_until("the line has passed", || run.stdout().contains("one"));
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", run.pid())).unwrap();
    assert!(command_line.contains("storm-node\0run\0job.yaml\0"), "{command_line}");
    assert!(!command_line.contains(MARK), "{command_line}");
}

#[test]
fn no_child_sees_a_password_in_the_process_list() {
    let sandbox = Sandbox::new();
    let seen = sandbox.path("seen");
    let list = format!("cat /proc/$PPID/cmdline /proc/$$/cmdline > {}", seen.display());
    sandbox.write("job.yaml", &format!("name: job\n{SPOUT}\nsetup: [sh, -c, '{list}']"));
    let settings = ["-c", "db.password=Medlar1", "--set=neutral=Medlar2"];
    for (command, program_arguments, status, said) in [
        (["submit", "/bin/sh"], &["--", "-c", &list][..], 2, "without describing"),
        (["run", "job.yaml"], &[], 1, "not a regular file"),
    ] {
        sandbox.cli([&command[..], &settings, program_arguments].concat()).fails(status, said);
        let lines = sandbox.read("seen");
        assert!(lines.contains("neutral=***") && !lines.contains(MARK), "{lines}");
        fs::remove_file(&seen).unwrap();
    }
    sandbox
        .cli(["submit", "/bin/sh", "--", "-c", &list, "--token=Medlar3"])
        .fails(2, "command line");
    assert!(!seen.exists());
}

#[test]
fn a_topology_gets_only_the_secrets_that_it_names() {
    let yaml = "\
name: job
setup: [sh, -c, 'env > $SANDBOX/of-setup']
config: { own: '${secret:OWN}', plain: '${secret:OWN_PASSWORD}', filed: '${secret:FILED}' }
spouts: [{ id: lines, kind: shell, outputs: [n], with: { command: [sh, -c, 'env > $SANDBOX/of-child'] } }]
";
    let variables = [
        ("STORM_SECRET_OWN", "mine"),
        ("OWN_PASSWORD", "also mine"),
        ("REGION", "north"),
        ("STORM_SECRET_DB_PASSWORD", "Medlar1"),
        ("STORM_SECRET_OTHER", "Medlar2"),
        ("PGPASSWORD", "Medlar3"),
        ("SSHPASS", "Medlar5"),
        ("MAPS_KEY", "Medlar6"),
        ("DATABASE_URL", "postgres://app:Medlar4@db/shop"),
    ];
    let mut cluster = Cluster::empty();
    cluster.write("vault/FILED", "filed");
    let node = cluster.add_node(&["--secrets-dir", "vault"]);
    node.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    node.start();
    cluster.submit_yaml("job", yaml);
    for file in ["of-setup", "of-child"] {
        let mut seen = String::new();
        wait_until("the environment is written", || {
            seen = cluster.read(file);
            seen.contains("REGION=north")
        });
        assert!(seen.contains("STORM_SECRET_OWN=mine") && seen.contains("OWN_PASSWORD=also"));
        assert!(!seen.contains(MARK) && !seen.contains("STORM_SECRETS_DIR"), "{file}");
    }

    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", yaml);
    let mut run = sandbox.command();
    run.args(["run", "job.yaml"]).envs(variables).env("FILED", "filed");
    sandbox.spawn(&mut run).finish().fails(1, "the child `sh`");
    for seen in ["of-setup", "of-child"].map(|file| sandbox.read(file)) {
        assert!(seen.contains("STORM_SECRET_OWN=") && !seen.contains("STORM_SECRET_OTHER"));
    }
}
