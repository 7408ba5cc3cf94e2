//! Storm takes its own flags from anywhere on the line, and leaves all other words to the main.

use std::ffi::OsString;

use clap::{Arg, Command};

const COMMANDS: [&str; 2] = ["jar", "local"];
/// The words that come before the main's own: the jar and the class.
const POSITIONALS: usize = 2;

/// Moves the command's flags to the front, and puts `--` before the jar, so that clap reads the rest
/// as it is. The user's own `--` keeps all that follows for the main. Other commands stay as they are.
pub fn with_flags_first(given: &[OsString], cli: &Command) -> Vec<OsString> {
    let name = given.get(1).and_then(|name| name.to_str()).filter(|name| COMMANDS.contains(name));
    let Some(command) = name.and_then(|name| cli.find_subcommand(name)) else {
        return given.to_vec();
    };
    let mut front = given[..2].to_vec();
    let mut back = Vec::new();
    let mut words = given[2..].iter().peekable();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        if text == "--" {
            back.extend(words.by_ref().cloned());
            break;
        }
        let is_past_class = back.len() >= POSITIONALS;
        let is_before_setting =
            words.peek().is_some_and(|it| it.as_encoded_bytes().contains(&b'='));
        match command.get_arguments().find(|flag| is_spelled(flag, &text)) {
            // A main may have a `-c` of its own.
            Some(_) if is_past_class && text == "-c" && !is_before_setting => {
                back.push(word.clone())
            }
            Some(flag) => {
                front.push(word.clone());
                let takes_next = flag.get_action().takes_values() && !text.contains('=');
                front.extend(words.next_if(|_| takes_next).cloned());
            }
            None if !is_past_class && text.starts_with('-') => front.push(word.clone()),
            None => back.push(word.clone()),
        }
    }
    [front, vec!["--".into()], back].concat()
}

fn is_spelled(flag: &Arg, word: &str) -> bool {
    let long = word.strip_prefix("--").and_then(|rest| rest.split('=').next());
    flag.get_long().is_some_and(|name| Some(name) == long)
        || flag.get_short().is_some_and(|letter| word == format!("-{letter}"))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn our_flags_are_taken_from_anywhere_and_all_else_is_the_mains() {
        for (given, read) in [
            ("jar a.jar M x -c k=1 --remote --fresh", "jar -c k=1 --fresh -- a.jar M x --remote"),
            ("jar -ck=1 a.jar --jars=b.jar M --help", "jar -ck=1 --jars=b.jar -- a.jar M --help"),
            ("local a.jar M -c 3 --local-ttl 5", "local --local-ttl 5 -- a.jar M -c 3"),
            ("jar a.jar M -- -c k=1 --", "jar -- a.jar M -c k=1 --"),
            ("jar --help", "jar --help --"),
            ("kill a -w 0", "kill a -w 0"),
        ] {
            let given: Vec<_> = format!("x {given}").split(' ').map(OsString::from).collect();
            let moved = with_flags_first(&given, &Cli::command());
            assert_eq!(moved[1..].join(" ".as_ref()), read);
        }
    }
}
