//! Keeps passwords out of the process list, which every user of a machine can read.
//!
//! A process cannot safely change its own command line. So one that may show a password starts
//! again with a masked one, and reads its true arguments from a file that has no name.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use storm_topology::secrets::{MASK, Redactor, passwords};

/// Starts the last argument of a process that has started again. The path of its file follows.
const TRUE_ARGUMENTS: &str = "--true-arguments=";
/// The last argument of a `run` that has prepared its topology, and started again to run it.
pub const PREPARED_RUN: &str = "--prepared-run";
/// The commands that take `-c KEY=VALUE`. Any such value may be a password, whatever its key.
const SETTING_COMMANDS: [&str; 7] =
    ["apply", "jar", "local", "run", "submit", "update", "validate"];

/// The arguments that the user gave, the program's name first. It returns only in a process whose
/// command line shows no password.
pub fn take() -> anyhow::Result<Vec<OsString>> {
    let given: Vec<_> = std::env::args_os().collect();
    if let Some(path) = given.last().and_then(|last| last.to_str()?.strip_prefix(TRUE_ARGUMENTS)) {
        let bytes = fs::read(path).context("cannot read the command's arguments")?;
        return Ok(bytes.split(|&byte| byte == 0).map(|it| OsStr::from_bytes(it).into()).collect());
    }
    let texts = as_texts(&given);
    let shown = masked(&texts);
    if shown == texts {
        return Ok(given);
    }
    let (_file, path) = inheritable_file(given.join(OsStr::new("\0")).as_bytes())
        .context("cannot make a temporary file")?;
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(&given[0]).args(&shown[1..]).arg(format!("{TRUE_ARGUMENTS}{path}"));
    Err(command.exec()).context("cannot start again with a masked command line")
}

/// A command that starts this `run` again, and looks like it in the process list.
pub fn prepared_run() -> io::Result<Command> {
    let mut shown =
        std::env::args_os().filter(|it| !it.as_bytes().starts_with(TRUE_ARGUMENTS.as_bytes()));
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(shown.next().unwrap_or_default()).args(shown).arg(PREPARED_RUN);
    Ok(command)
}

pub fn as_texts(arguments: &[OsString]) -> Vec<String> {
    arguments.iter().map(|it| it.to_string_lossy().into_owned()).collect()
}

/// Makes a redactor of the passwords among `arguments`.
pub fn redactor(arguments: &[String]) -> Redactor {
    let mut redactor = Redactor::new();
    passwords::in_command(arguments).iter().for_each(|password| redactor.add_password(password));
    for (key, value) in arguments.iter().filter_map(|it| it.split_once(':')) {
        // The argument is a setting whose `=` was mistyped.
        if passwords::is_named(key) {
            redactor.add_password(value.trim());
        }
    }
    redactor
}

fn masked(arguments: &[String]) -> Vec<String> {
    let redactor = redactor(arguments);
    let has_settings = arguments.get(1).is_some_and(|name| SETTING_COMMANDS.contains(&&**name));
    let mask = |argument: &String| {
        let setting = argument.strip_prefix("--set=").unwrap_or(argument);
        match setting.split_once('=').filter(|_| has_settings && !setting.starts_with("--")) {
            Some((_, value)) => format!("{}{MASK}", &argument[..argument.len() - value.len()]),
            None => redactor.redact(argument),
        }
    };
    arguments.iter().map(mask).collect()
}

/// Makes a file that stays open through an `exec`, and gives the path by which to read it then. The
/// file has no name, since nobody is left to remove one.
pub fn inheritable_file(bytes: &[u8]) -> io::Result<(File, String)> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
    let path = format!("/dev/fd/{}", file.as_raw_fd());
    Ok((file, path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_and_every_password_is_masked() {
        for (given, shown) in [
            (
                "x run t -c a=1 -cb=2=3 --set=c=4 --name=n",
                "x run t -c a=*** -cb=*** --set=c=*** --name=n",
            ),
            ("x logs --cluster http://me:tiger@host", "x logs --cluster http://me:***@host"),
            ("x rebalance job -e count=2", "x rebalance job -e count=2"),
        ] {
            let given: Vec<_> = given.split(' ').map(String::from).collect();
            assert_eq!(masked(&given).join(" "), shown);
        }
    }
}
