//! Every flag's environment variable. The flag wins over it.
//!
//! Its name is `STORM_`, the command and the flag, such as `STORM_RUN_DATA_DIR`. A flag that means
//! the same wherever it appears has no command in that name, and states the name where it is
//! declared: a node's flags, which `restore` and `recover` share, `--json` and the cluster options.

use std::ffi::OsStr;

use clap::{Arg, ArgAction, Command};

/// Gives a variable to each of the command's flags that has none.
pub fn add(command: Command) -> Command {
    let prefix = format!("STORM_{}_", command.get_name());
    command.mut_args(|mut arg| {
        if let Some(flag) = arg.get_long().filter(|_| arg.get_env().is_none() && !arg.is_hide_set())
        {
            let name = format!("{prefix}{flag}").to_uppercase().replace('-', "_");
            // clap takes only static names.
            arg = arg.env(&*name.leak());
        }
        with_switch_parser(arg)
    })
}

pub fn with_switch_parser(arg: Arg) -> Arg {
    if matches!(arg.get_action(), ArgAction::SetTrue) { arg.value_parser(switch) } else { arg }
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("its variable must be 1, true, yes or on, or else 0, false, no, off or empty"),
    }
}

/// Takes the node's variables away if a command is named. clap would still check them, and refuse
/// the command over a value that it never reads.
pub fn only_for(first_argument: Option<&OsStr>, cli: Command) -> Command {
    match first_argument.and_then(|name| cli.find_subcommand(name)) {
        Some(_) => cli.mut_args(|arg| arg.env(None)),
        None => cli,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use clap::CommandFactory;
    use storm_topology::protocol::{DESCRIBE_ENV, LAUNCH_ENV, OUTPUT_DIR_ENV, RUN_ENV};

    use super::*;
    use crate::cli::Cli;

    /// Each visible flag with its command, which is empty for a node.
    fn flags() -> Vec<(String, Arg)> {
        let cli = Cli::command();
        let commands = cli.get_subcommands().filter(|it| !it.is_hide_set());
        let commands = commands.map(|it| (it.get_name(), it)).chain([("", &cli)]);
        let flags = commands.flat_map(|(name, command)| {
            let flags =
                command.get_arguments().filter(|it| !it.is_positional() && !it.is_hide_set());
            flags.map(move |flag| (name.to_owned(), flag.clone()))
        });
        flags.collect()
    }

    #[test]
    fn every_flag_has_the_variable_that_the_rule_gives_it_and_no_two_meanings_share_one() {
        let taken = [DESCRIBE_ENV, LAUNCH_ENV, OUTPUT_DIR_ENV, RUN_ENV, "STORM_LOG", "STORM_OWNER"];
        let mut meanings = BTreeMap::new();
        for (command, flag) in flags() {
            let long = flag.get_long().unwrap_or_else(|| panic!("{command}: {flag:?}"));
            let is_shared = command.is_empty()
                || (matches!(&*command, "restore" | "recover")
                    && matches!(long, "data-dir" | "config"))
                || matches!(long, "cluster" | "connect-timeout" | "token-file" | "json")
                || matches!(long, "storm-home" | "maven-repository");
            let meaning = match is_shared {
                true => vec![long.trim_start_matches("storm-")],
                false => vec![&*command, long],
            };
            let name = format!("STORM_{}", meaning.join("_")).to_uppercase().replace('-', "_");
            assert_eq!(flag.get_env(), Some(OsStr::new(&name)), "{command} --{long}");
            assert!(!taken.contains(&&*name) && !name.starts_with("STORM_SECRET_"), "{name}");
            let meaning = meaning.join(" ");
            assert_eq!(*meanings.entry(name).or_insert(meaning.clone()), meaning);
        }
        assert_eq!(meanings["STORM_RUN_DATA_DIR"], "run data-dir");
    }

    #[test]
    fn every_switch_reads_the_same_words() {
        for (command, flag) in flags() {
            if matches!(flag.get_action(), ArgAction::SetTrue) {
                // A default is parsed as a variable is, and needs no change to the environment.
                for (text, is_on) in [("1", true), ("Yes", true), ("off", false), ("", false)] {
                    let free = flag.clone().env(None).requires(clap::builder::Resettable::Reset);
                    let alone = Command::new("t").arg(free.default_value(text));
                    let found = alone.get_matches_from(["t"]).get_flag(flag.get_id().as_str());
                    assert_eq!(found, is_on, "{command}: {} is {text:?}", flag.get_id());
                }
            }
        }
        assert!(switch("flase").is_err());
    }
}
