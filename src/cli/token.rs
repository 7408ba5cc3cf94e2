//! `token`: writes a token to a file that only this user can read.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, bail};

use super::output;
use crate::security::ClusterToken;

#[derive(clap::Args)]
pub struct Args {
    /// The file to make
    file: PathBuf,
    /// Write the read-only token of the cluster whose token is in this file
    #[arg(long, value_name = "FILE")]
    read_only_for: Option<PathBuf>,
}

pub fn token(Args { file, read_only_for }: Args) -> anyhow::Result<()> {
    let (text, advice) = match read_only_for {
        Some(full) => (ClusterToken::read(&full)?.read_only().into(), "it can only read"),
        None => (ClusterToken::generate()?, "give it to every node and command with --token-file"),
    };
    let name = file.display();
    match File::options().write(true).create_new(true).mode(0o600).open(&file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{name} exists, and may hold a token that is in use: name a new file")
        }
        opened => opened
            .and_then(|mut out| writeln!(out, "{text}").and_then(|()| out.sync_all()))
            .with_context(|| format!("cannot write {name}"))?,
    }
    output::note(&format!("wrote a token to {name}: {advice}"));
    Ok(())
}
