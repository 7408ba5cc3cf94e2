//! What a topology is never given: the node's keys, the secrets of other topologies, and the
//! passwords of Storm's daemons.

use std::ffi::OsString;
use std::process::Command;

use storm_topology::config::Config;
use storm_topology::secrets::{Secrets, VARIABLE_PREFIX, passwords};

const DAEMONS: [&str; 7] =
    ["drpc.", "logviewer.", "nimbus.", "pacemaker.", "storm.", "supervisor.", "ui."];

/// Removes the passwords of Storm's daemons. A `storm.yaml` from a Storm cluster may hold them, and
/// a topology's config is stored.
pub fn drop_daemon_secrets(defaults: &mut Config) {
    let is_for_daemons = |key: &str| DAEMONS.iter().any(|start| key.starts_with(start));
    defaults.retain(|key, _| !(is_for_daemons(key) && passwords::is_named(key)));
}

/// Keeps a child from inheriting the [`withheld_keys`].
pub fn withhold_keys<'a>(command: &'a mut Command, named: &Secrets) -> &'a mut Command {
    withheld_keys(named).fold(command, Command::env_remove)
}

/// This process's variables that lead to a token or a TLS key, or hold a secret not among `named`.
pub fn withheld_keys(named: &Secrets) -> impl Iterator<Item = OsString> {
    std::env::vars_os().map(|(name, _)| name).filter(|name| match &*name.to_string_lossy() {
        name if name.starts_with(VARIABLE_PREFIX) => !named.has_read(name),
        name => name.starts_with("STORM_") && (name.contains("TOKEN") || name.contains("_TLS_")),
    })
}
