//! The command line. Without a command, the binary runs a node.
//!
//! Data goes to stdout, and progress and logs to stderr. The exit status is 0 when done, 1 on
//! failure, and 2 for wrong usage or an invalid topology, which a command says with [`Invalid`].

mod admin;
mod apply;
mod arguments;
mod client;
mod dead_letters;
mod demo;
mod doctor;
mod history;
mod jar;
mod lifecycle;
mod logging;
mod logs;
mod monitor;
mod output;
mod overview;
mod python_app;
mod run;
mod savepoint;
mod state;
mod status;
mod submit;
mod tap;
mod token;
mod topology;
mod trident;
mod update;
mod validate;
mod variables;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::Invalid;

/// Apache Storm's model in one binary. Without a command, runs a node.
#[derive(Parser)]
#[command(name = "storm-node", version, args_conflicts_with_subcommands = true)]
#[command(mut_args = variables::with_switch_parser, mut_subcommands = variables::add)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    node: crate::node::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Try it: run three nodes and a topology on this machine, until Ctrl-C
    Demo(demo::Args),
    /// Run a topology in this process, until its input ends
    Run(run::Args),
    /// Check a topology, and say all that is wrong with it
    Validate(validate::Args),
    /// Run a topology on a cluster
    Submit(submit::Args),
    /// Replace a running topology's code or shape, and keep its state
    Update(update::Args),
    /// Submit, resume or update a topology as need be, and wait until it runs
    Apply(apply::Args),
    /// List the versions of a topology that it can be rolled back to
    History(history::Args),
    /// Restore the code, state and input position of an earlier version of a topology
    Rollback(history::RollbackArgs),
    /// Save one topology with its state in a file, from which `submit --from` starts it
    Savepoint(savepoint::Args),
    /// Run the main of a jar that is written for Storm, which submits its topology to a cluster
    Jar(jar::Args),
    /// Run the main of a jar that is written for Storm, and its topology, on this machine
    Local(jar::LocalArgs),
    /// Serve Nimbus's and DRPC's Thrift APIs on loopback, for Storm's own script and for sparse
    Gateway(jar::GatewayArgs),
    /// List the cluster's topologies
    List(overview::Args),
    /// List the cluster's nodes
    Nodes(overview::Args),
    /// Show a topology's components, workers, errors and events
    Status(status::Args),
    /// Say what is wrong with a topology or the cluster, and what to do about it
    Doctor(doctor::Args),
    /// List, replay or drop the rejected and late records that no bolt took
    DeadLetters(dead_letters::Args),
    /// List or delete the state that the cluster keeps for Trident's spouts
    Trident(trident::Args),
    /// Print samples of the tuples that a running component emits or receives
    Tap(tap::Args),
    /// Print what a running bolt has in its state for one key
    State(state::Args),
    /// Print the logs of a topology's workers
    Logs(logs::Args),
    /// Stop a topology's spouts, wait, drain its bolts and end its workers
    Kill(lifecycle::KillArgs),
    /// Let a topology's spouts emit
    Activate(lifecycle::Args),
    /// Stop a topology's spouts, and keep its workers running
    Deactivate(lifecycle::Args),
    /// Spread a topology anew, or change how many workers and executors it has
    Rebalance(lifecycle::RebalanceArgs),
    /// Print each component's latest error, as JSON
    #[command(alias = "get_errors")]
    GetErrors(status::ErrorsArgs),
    /// Change how much a running topology logs
    #[command(name = "set_log_level", alias = "set-log-level")]
    SetLogLevel(lifecycle::LogLevelArgs),
    /// Print a topology's throughput every few seconds
    Monitor(monitor::Args),
    /// Move a node's workers to other nodes, and give it no new ones
    Drain(admin::DrainArgs),
    /// Take a drained or lost node out of the cluster for good
    Remove(admin::NodeArgs),
    /// Save the cluster's topologies, with their bundles and checkpoints, in a file
    Backup(admin::BackupArgs),
    /// Fill an empty data folder from a backup, as the first node of a new cluster
    Restore(admin::RestoreArgs),
    /// After most voters are lost for good, make a stopped node the first of a new cluster
    Recover(admin::RecoverArgs),
    /// Make a token, which a cluster needs to listen beyond loopback
    Token(token::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Serve as a worker of a YAML topology. A node starts these
    #[command(hide = true)]
    Worker,
    /// Serve as a node that ends with the `demo` that started it
    #[command(hide = true)]
    DemoNode(crate::node::Args),
    /// Judge a copy of a Raft store, which this spoils. A node runs this as it starts
    #[command(hide = true)]
    ExamineStore { copy: std::path::PathBuf },
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Run(args) => return run::run(args),
            Command::Worker => return run::worker(),
            Command::Validate(args) => return validate::run(args),
            Command::Jar(args) => return jar::jar(args),
            Command::Local(args) => return jar::local(args),
            Command::Gateway(args) => jar::gateway(args)?,
            Command::Demo(args) => demo::demo(args)?,
            Command::DemoNode(args) => demo::serve(args)?,
            Command::ExamineStore { copy } => output::print(&crate::node::examine_store(&copy)?)?,
            Command::Submit(args) => submit::submit(args)?,
            Command::Update(args) => update::update(args)?,
            Command::Apply(args) => apply::apply(args)?,
            Command::History(args) => history::history(args)?,
            Command::Rollback(args) => history::rollback(args)?,
            Command::Savepoint(args) => savepoint::savepoint(args)?,
            Command::List(args) => overview::list(args)?,
            Command::Nodes(args) => overview::nodes(args)?,
            Command::Status(args) => status::status(args)?,
            Command::Doctor(args) => doctor::doctor(args)?,
            Command::DeadLetters(args) => dead_letters::dead_letters(args)?,
            Command::Trident(args) => trident::trident(args)?,
            Command::Tap(args) => tap::tap(args)?,
            Command::State(args) => state::state(args)?,
            Command::Logs(args) => logs::logs(args)?,
            Command::Kill(args) => lifecycle::kill(args)?,
            Command::Activate(args) => lifecycle::switch(args, "activate")?,
            Command::Deactivate(args) => lifecycle::switch(args, "deactivate")?,
            Command::Rebalance(args) => lifecycle::rebalance(args)?,
            Command::GetErrors(args) => status::get_errors(args)?,
            Command::SetLogLevel(args) => lifecycle::set_log_level(args)?,
            Command::Monitor(args) => monitor::monitor(args)?,
            Command::Drain(args) => admin::drain(args)?,
            Command::Remove(args) => admin::remove(args)?,
            Command::Backup(args) => admin::backup(args)?,
            Command::Restore(args) => admin::restore(args)?,
            Command::Recover(args) => admin::recover(args)?,
            Command::Token(args) => token::token(args)?,
            Command::Completions { shell } => completions(shell)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn main() -> ExitCode {
    match arguments::take() {
        Ok(given) => dispatch(&given).unwrap_or_else(|error| report(&error, &given)),
        Err(error) => report(&error, &[]),
    }
}

fn dispatch(given: &[OsString]) -> anyhow::Result<ExitCode> {
    if given.last().is_some_and(|last| last == arguments::PREPARED_RUN) {
        return run::worker();
    }
    let command = variables::only_for(given.get(1).map(OsString::as_os_str), Cli::command());
    let given = jar::with_flags_first(given, &command);
    let cli = match command.try_get_matches_from(given).and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        // The error quotes the arguments, which a script may have taken from anywhere.
        Err(error) if error.use_stderr() => return Err(Invalid(error.to_string()).into()),
        Err(help) => help.exit(),
    };
    match cli.command {
        Some(command) => command.run(),
        None => {
            logging::init();
            crate::node::run(cli.node).map(|()| ExitCode::SUCCESS)
        }
    }
}

/// Prints `error` without the passwords among the arguments, which it may quote.
fn report(error: &anyhow::Error, given: &[OsString]) -> ExitCode {
    if error.is::<output::Closed>() {
        return ExitCode::SUCCESS;
    }
    let redactor = arguments::redactor(&arguments::as_texts(given));
    let text = redactor.redact_problem(&format!("{error:#}"));
    // A rendered diagnostic brings its own prefix.
    let is_rendered = text.starts_with("error") || text.starts_with("warning");
    output::note(&if is_rendered { text } else { format!("error: {text}") });
    ExitCode::from(if error.is::<Invalid>() { 2 } else { 1 })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "storm-node", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_contradict_each_other() {
        Cli::command().debug_assert();
    }
}
