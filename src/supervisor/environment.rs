//! The environment of a worker or of `setup`: the node's without its tokens, then the topology's.

use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{anyhow, bail};
use storm_topology::problem::quote;
use storm_topology::protocol::{DESCRIBE_ENV, LAUNCH_ENV};
use storm_topology::secrets::{DIR_ENV, Redactor, Secrets};
use storm_topology::spec::TopologySpec;

use super::Shared;

/// Fails unless the node has every secret that the process will read, and gives what hides them.
/// A worker would notice a missing one too, but only the node can tell that one is its token.
pub fn set(
    command: &mut Command,
    shared: &Shared,
    spec: &TopologySpec,
    is_here: &dyn Fn(&str) -> bool,
) -> anyhow::Result<Redactor> {
    let holds_token = |text: &[u8]| shared.token.as_ref().is_some_and(|token| token.is_in(text));
    for (name, value) in std::env::vars_os() {
        if name.to_str().is_some_and(is_for_the_node_alone) || holds_token(value.as_bytes()) {
            command.env_remove(name);
        }
    }
    let mut secrets = Secrets::new(Some(shared.secrets_dir.clone()));
    let filled = secrets.fill(&mut spec.clone(), is_here);
    let variables = filled.and_then(|()| secrets.environment(&spec.config));
    command.envs(variables.map_err(|why| anyhow!(why))?).env(DIR_ENV, &shared.secrets_dir);
    if let Some((name, _)) = secrets.values().iter().find(|(_, it)| holds_token(it.as_bytes())) {
        bail!("secret {} holds the cluster's token, which no topology may have", quote(name));
    }
    Ok(secrets.redactor())
}

fn is_for_the_node_alone(name: &str) -> bool {
    let is_key = name.starts_with("STORM_") && (name.contains("TOKEN") || name.contains("_TLS_"));
    (is_key && !name.starts_with("STORM_SECRET_")) || name == DESCRIBE_ENV || name == LAUNCH_ENV
}
