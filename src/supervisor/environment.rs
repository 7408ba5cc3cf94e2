//! The environment of a worker or of `setup`: the node's without its tokens and without the secrets
//! that the topology does not name, and then the topology's own.

use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{anyhow, bail};
use storm_topology::problem::quote;
use storm_topology::protocol::{DESCRIBE_ENV, LAUNCH_ENV};
use storm_topology::secrets::{DIR_ENV, Redactor, Secrets, passwords};
use storm_topology::spec::TopologySpec;

use super::Shared;
use crate::security::withhold_keys;

/// Fails unless the node has every secret that the process will read, and gives what hides them.
/// A worker would notice a missing one too, but only the node can tell that one is its token.
pub fn set(
    command: &mut Command,
    shared: &Shared,
    spec: &TopologySpec,
    is_here: &dyn Fn(&str) -> bool,
) -> anyhow::Result<Redactor> {
    let mut secrets = Secrets::new(Some(shared.config.secrets_dir.clone()));
    let filled = secrets.fill(&mut spec.clone(), is_here);
    let variables = filled.and_then(|()| secrets.environment(&spec.config));
    let variables = variables.map_err(|why| anyhow!(why))?;
    let holds_token =
        |text: &[u8]| shared.config.token.as_ref().is_some_and(|token| token.is_in(text));
    if let Some((name, _)) = secrets.values().iter().find(|(_, it)| holds_token(it.as_bytes())) {
        bail!("secret {} holds the cluster's token, which no topology may have", quote(name));
    }

    withhold_keys(command, &secrets).env_remove(DESCRIBE_ENV).env_remove(LAUNCH_ENV);
    for (name, value) in std::env::vars_os() {
        let text = name.to_string_lossy();
        // Any variable of the node can serve another topology as a secret.
        let is_password = passwords::is_in_variable(&text, &value.to_string_lossy());
        if holds_token(value.as_bytes()) || (is_password && !secrets.has_read(&text)) {
            command.env_remove(name);
        }
    }
    command.env_remove(DIR_ENV).envs(variables);
    if secrets.has_read_a_file() {
        command.env(DIR_ENV, &shared.config.secrets_dir);
    }
    Ok(secrets.redactor())
}
