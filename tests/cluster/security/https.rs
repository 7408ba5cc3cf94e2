//! What browsers, curl and Prometheus get with `--tls-cert`, and what the `http` bolt asks of a server.

use std::process::Command;

use reqwest::blocking::Client;

use super::guarded_node;
use crate::harness::{SANDBOX_ENV, Sandbox, wait_for};

#[test]
fn https_shares_the_port_with_commands_and_plain_health_checks() {
    let cluster = guarded_node(&["--tls-cert", "web.crt", "--tls-key", "web.key"]);
    let node = &cluster.nodes[0];
    let certificate = cluster.certify("web", ["127.0.0.1".into()]);
    node.start();
    let client = Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap();
    let get = |path: &str| client.get(format!("https://{}{path}", node.address));
    let summary = "/api/v1/cluster/summary";
    let reader = cluster.read("reader");

    assert_eq!(get("/readyz").send().unwrap().status(), 200);
    let refused = get(summary).send().unwrap();
    assert_eq!(refused.status(), 401);
    assert!(format!("{:?}", refused.headers()).contains("Basic realm"));
    assert_eq!(get(summary).bearer_auth(reader.trim()).send().unwrap().status(), 200);
    let backup = get("/api/v1/cluster/backup").bearer_auth(reader.trim());
    assert_eq!(backup.send().unwrap().status(), 403);
    cluster.cli(["list", "--cluster", &format!("https://{}/", node.address)]).succeeds();
}

#[test]
fn a_certificate_that_cannot_be_used_is_refused_at_start() {
    let sandbox = Sandbox::new();
    sandbox.cli(["token", "token"]).succeeds();
    sandbox.certify("a", ["127.0.0.1".into()]);
    sandbox.certify("b", ["127.0.0.1".into()]);
    for (flags, cause) in [
        ("--tls-cert a.crt --tls-key a.key", "--token-file"),
        ("--token-file token --tls-cert a.crt", "name one with --tls-key"),
        ("--token-file token --tls-cert a.key", "no PEM certificate"),
        ("--token-file token --tls-cert a.crt --tls-key b.key", "is not that of the certificate"),
        ("--token-file token --tls-cert /dev/zero", "over the limit of 1 MiB"),
        ("--token-file token --tls-cert c.crt", "cannot read c.crt"),
    ] {
        sandbox.cli(flags.split(' ').chain(["--listen", "127.0.0.1:0"])).fails(2, cause);
    }
}

/// Answers with the host name in the caller's certificate.
const DEMANDING_SERVER: &str = "
import http.server, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.connection.getpeercert()['subjectAltName'][0][1].encode())
        self.wfile.flush()
        self.connection.unwrap()
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=open('caller.crt', encoding='utf-8-sig').read())
tls.verify_mode = ssl.CERT_REQUIRED
tls.load_cert_chain('server.crt', 'server.key')
server = http.server.HTTPServer(('127.0.0.1', 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
";

#[test]
fn the_http_bolt_verifies_its_server_and_shows_its_own_certificate() {
    let sandbox = Sandbox::new();
    sandbox.certify("server", ["127.0.0.1".into()]);
    sandbox.certify("caller", ["caller.test".into()]);
    let mut python = Command::new("python3");
    python.args(["-c", DEMANDING_SERVER]).current_dir(sandbox.root());
    let server = sandbox.spawn(python.env(SANDBOX_ENV, sandbox.root()));
    let port = wait_for("the server listens", || server.stdout().trim().parse::<u16>().ok());
    let write_topology = |ca: &str| {
        let tls = format!("{{ ca: {ca}, certificate: caller.crt, key: caller.key }}");
        let yaml = format!(
            "name: job
spouts: [{{ id: one, kind: generator, with: {{ count: 1 }} }}]
bolts:
  - {{ id: ask, kind: http, input: one, with: {{ url: 'https://127.0.0.1:{port}/', tls: {tls} }} }}
  - {{ id: out, kind: stdout, input: ask }}"
        );
        sandbox.write("job.yaml", &yaml);
    };
    write_topology("server.crt");
    assert_eq!(sandbox.cli(["run", "job.yaml"]).json()["response"], "caller.test");
    write_topology("caller.crt");
    let refused = sandbox.cli(["validate", "job.yaml", "--connect"]);
    assert!(refused.status == Some(1) && refused.stdout.contains("certificate"), "{refused:?}");
}
