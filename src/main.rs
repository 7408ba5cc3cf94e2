//! The `storm-node` binary: a cluster's node, its workers, and the client that drives them.

mod bundle;
mod cli;
mod supervisor;

fn main() -> std::process::ExitCode {
    cli::main()
}
