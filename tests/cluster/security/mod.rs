//! Tokens, encrypted links, private files and secrets.

mod https;
mod links;
mod passwords;
mod read_only;
mod secrets;
pub mod tokens;
mod users;

use crate::harness::Cluster;

/// One node with a token, and the read-only token in the file `reader`.
pub fn guarded_node(flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::with_token();
    cluster.cli(["token", "reader", "--read-only-for", "token"]).succeeds();
    cluster.add_node(flags);
    cluster
}

fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
