//! The commands for Storm's own clients: `jar` and `local` run a main, and `gateway` serves Thrift.
//!
//! Each starts a JVM that turns Nimbus's calls into [requests], and answers those with REST
//! calls. So the JVM has no token, and this binary has no Thrift.

mod command_line;
mod gateway;
mod local;
mod main_class;
mod requests;
mod session;
mod submission;

use std::process::ExitCode;

pub use self::command_line::with_flags_first;
pub use self::gateway::{Args as GatewayArgs, gateway};
pub use self::local::{Args as LocalArgs, local};
use self::requests::{Answerer, Delivery};
use self::session::{Event, exit_code};
use super::client::ClientArgs;
use super::{output, submit};

#[derive(clap::Args)]
#[group(id = "jar-args")]
pub struct Args {
    #[command(flatten)]
    main: main_class::Args,
    /// If a topology of the same name runs, update it and keep its state
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    state: submit::StateArgs,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn jar(args: Args) -> anyhow::Result<ExitCode> {
    args.state.check()?;
    if args.update && args.state.fresh {
        let fix = "an update keeps the state, so kill the topology and submit it with --fresh";
        return Err(crate::Invalid(format!("--fresh excludes --update: {fix}")).into());
    }
    let main = args.main.prepare()?;
    let delivery = if args.update { Delivery::SubmitOrUpdate } else { Delivery::Submit };
    let answerer = Answerer::new(args.cluster, main.packer.clone(), delivery, args.state);
    let status = session::runtime()?.block_on(async {
        let mut session = main.start(None)?;
        loop {
            match session.next().await? {
                Event::Request(request, reply) => answerer.answer(request, reply),
                Event::Exited(status) => return anyhow::Ok(status),
            }
        }
    })?;
    let progress = answerer.progress();
    if status.success() && progress.submitted.is_empty() {
        progress.check_last_submit(&main.name())?;
    }
    if status.success() && !progress.has_called {
        output::note(&format!("warning: {}", main.submitted_nothing()));
    }
    if !status.success() && !progress.submitted.is_empty() {
        let names = progress.submitted.join("`, `");
        output::note(&format!("note: the main had submitted `{names}` before it ended"));
    }
    Ok(exit_code(status))
}
