//! Asks a Rust program for its topology. Only a client does this, on its user's own program.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use storm_topology::protocol::{self, DESCRIBE_ENV, Description, LAUNCH_ENV};
use storm_topology::secrets::Secrets;

use super::platform::{self, host_platform};
use crate::security::withhold_keys;

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of the program's last output an error quotes.
const OUTPUT_KEPT_BYTES: usize = 8192;

/// Whether the file is meant to be run, and not read as YAML.
pub fn is_program(path: &Path) -> bool {
    // Reading a header from a pipe would take it from the YAML.
    if !path.is_file() {
        return false;
    }
    let Ok(header) = File::open(path).and_then(platform::read_header) else { return false };
    let is_yaml = path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
    platform::of_header(&header).is_some() || (header.starts_with(b"#!") && !is_yaml)
}

/// Runs the program until it has described its topology.
pub fn describe(path: &Path, args: &[String]) -> anyhow::Result<Description> {
    describe_within(path, args, DESCRIBE_TIMEOUT)
}

pub(super) fn describe_within(
    path: &Path,
    args: &[String],
    timeout: Duration,
) -> anyhow::Result<Description> {
    let name = path.display();
    let built_for = platform::of_file(path)?;
    let host = host_platform();
    ensure!(
        built_for == host,
        "{name} is built for {built_for}, and this machine ({host}) must run it to read its \
         topology. If the nodes run {host}, {}. If they run {built_for}, submit it from such a \
         machine",
        platform::build_advice(&host),
    );

    let folder = crate::temporary::private_folder("storm-describe-")?;
    let answer = folder.path().join("description.json");
    let (status, output) = run(path, args, &answer, timeout).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => ". Make it executable with `chmod +x`",
            _ => "",
        };
        anyhow::anyhow!("cannot run {name}: {error}{advice}")
    })?;
    let output = match output.trim_end() {
        "" => String::new(),
        text => format!(" It printed:\n{text}"),
    };
    let hint = "A topology's program is built on storm-runtime, and its `main` calls \
                `storm_runtime::main`.";
    let json = match (status, fs::read(&answer)) {
        (Some(status), Ok(json)) if status.success() => json,
        (Some(status), _) => {
            bail!("{name} ended ({status}) without describing a topology. {hint}{output}")
        }
        (None, _) => bail!("{name} described no topology within {timeout:?}. {hint}{output}"),
    };
    let description: Description = serde_json::from_slice(&json).with_context(|| {
        format!("{name} describes a topology that this release cannot read: upgrade storm-node")
    })?;
    check_protocol(description.version)?;
    Ok(description)
}

pub(super) fn check_protocol(version: u32) -> anyhow::Result<()> {
    ensure!(
        version <= protocol::VERSION,
        "the program speaks version {version} of the worker protocol, and this release only up \
         to {}: upgrade storm-node, or build the program on an earlier storm-runtime",
        protocol::VERSION
    );
    Ok(())
}

/// Gives the exit status, or `None` after a timeout, and the end of the output.
fn run(
    path: &Path,
    args: &[String],
    answer: &Path,
    timeout: Duration,
) -> io::Result<(Option<ExitStatus>, String)> {
    let (reader, writer) = io::pipe()?;
    // A bare file name would be looked up in PATH.
    let mut child =
        withhold_keys(&mut Command::new(std::path::absolute(path)?), &Secrets::new(None))
            .args(args)
            .env(DESCRIBE_ENV, answer)
            .env_remove(LAUNCH_ENV)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
    let (sender, output) = mpsc::channel();
    std::thread::spawn(move || sender.send(last_output(reader)));

    let started = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break Some(status);
        }
        if started.elapsed() > timeout {
            child.kill()?;
            child.wait()?;
            break None;
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    // A child of the program may hold the pipe open for ever.
    Ok((status, output.recv_timeout(Duration::from_secs(2)).unwrap_or_default()))
}

fn last_output(mut pipe: impl Read) -> String {
    let mut kept = Vec::new();
    let mut chunk = [0; OUTPUT_KEPT_BYTES];
    while let Ok(count @ 1..) = pipe.read(&mut chunk) {
        kept.extend_from_slice(&chunk[..count]);
        kept.drain(..kept.len().saturating_sub(OUTPUT_KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).into_owned()
}
