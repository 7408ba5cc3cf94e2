//! What browsers, curl and Prometheus get with `--tls-cert`.

use reqwest::blocking::Client;

use super::guarded_node;
use crate::harness::Sandbox;

#[test]
fn https_shares_the_port_with_commands_and_plain_health_checks() {
    let cluster = guarded_node(&["--tls-cert", "web.crt", "--tls-key", "web.key"]);
    let (node, certificate) = (&cluster.nodes[0], cluster.certify("web", ["127.0.0.1".into()]));
    node.start();
    let client = Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap();
    let get = |path: &str| client.get(format!("https://{}{path}", node.address));
    let (summary, reader) = ("/api/v1/cluster/summary", cluster.read("reader"));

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
        ("--token-file token --tls-cert c.crt", "cannot read c.crt"),
    ] {
        sandbox.cli(flags.split(' ').chain(["--listen", "127.0.0.1:0"])).fails(2, cause);
    }
}
