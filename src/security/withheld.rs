//! What a topology is never given: the node's keys, and the passwords of Storm's daemons.

use std::process::Command;

use storm_topology::config::Config;

const SECRET_WORDS: [&str; 5] = ["password", "secret", "token", "credential", "auth.payload"];
const DAEMONS: [&str; 7] =
    ["drpc.", "logviewer.", "nimbus.", "pacemaker.", "storm.", "supervisor.", "ui."];

/// Whether a config key sounds as if its value were a secret.
pub fn names_secret(key: &str) -> bool {
    SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word))
}

/// A `storm.yaml` from a Storm cluster may hold them, and a topology's config is stored and shown.
pub fn drop_daemon_secrets(defaults: &mut Config) {
    defaults.retain(|key, _| !(DAEMONS.iter().any(|it| key.starts_with(it)) && names_secret(key)));
}

/// Keeps a child from inheriting the variables that lead to a token or a TLS key.
pub fn withhold_keys(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_key)) {
        command.env_remove(name);
    }
    command
}

/// Whether this process has such a variable itself.
pub fn inherited_keys() -> bool {
    std::env::vars_os().any(|(name, _)| name.to_str().is_some_and(is_key))
}

fn is_key(name: &str) -> bool {
    name.starts_with("STORM_")
        && !name.starts_with("STORM_SECRET_")
        && (name.contains("TOKEN") || name.contains("_TLS_"))
}
