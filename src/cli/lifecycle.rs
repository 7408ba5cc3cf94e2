//! The commands that change a running topology, with Storm's flags.
//!
//! Each returns once the cluster has recorded the change, as in Storm. `--block` also waits for it
//! to have happened.

use std::collections::BTreeMap;
use std::time::Duration;

use storm_scheduler::LogLevel;
use storm_web::api::{
    LogConfig, LoggerLevel, RebalanceOptions, RebalanceRequest, TopologyOperation, TopologySummary,
};

use super::client::{Client, ClientArgs, Route};
use super::output;
use crate::Invalid;

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id
    name: String,
    #[command(flatten)]
    cluster: ClientArgs,
}

/// Activates or deactivates a topology, as `verb` says.
pub fn switch(args: Args, verb: &str) -> anyhow::Result<()> {
    args.cluster.client()?.post::<TopologyOperation>(Route::new(["topology", &args.name, verb]))?;
    output::note(&format!("{verb}d {}", args.name));
    Ok(())
}

#[derive(clap::Args)]
struct Wait {
    /// How long spouts stay stopped before the workers do [default: the message timeout, or to
    /// rebalance a topology that keeps state, until its next checkpoint]
    #[arg(short = 'w', long, value_name = "SECS")]
    wait_time_secs: Option<u32>,
    /// Return only when that is done
    #[arg(long)]
    block: bool,
}

impl Wait {
    fn route(&self, name: &str, verb: &str) -> Route {
        let secs = self.wait_time_secs.map(|secs| secs.to_string());
        Route::new(["topology", name, verb].into_iter().chain(secs.as_deref()))
    }

    fn in_words(&self) -> String {
        match self.wait_time_secs {
            Some(0) => "now".into(),
            Some(secs) => format!("in {secs} s"),
            None => "after the message timeout (-w shortens it)".into(),
        }
    }

    /// With `--block`, returns once none of the topologies has this status.
    fn wait_while_status(
        &self,
        client: &Client,
        ids: &[String],
        status: &str,
    ) -> anyhow::Result<()> {
        if !self.block {
            return Ok(());
        }
        loop {
            let all: TopologySummary = client.get(Route::new(["topology", "summary"]))?;
            if !all.topologies.iter().any(|it| ids.contains(&it.id) && it.status == status) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

#[derive(clap::Args)]
pub struct KillArgs {
    /// The topologies' names or ids
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    cluster: ClientArgs,
}

/// Kills each named topology, and goes on to the others if one name fails.
pub fn kill(args: KillArgs) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let mut ids = Vec::new();
    let mut failure = None;
    for name in &args.names {
        match client.post::<TopologyOperation>(args.wait.route(name, "kill")) {
            Ok(done) => {
                let when = args.wait.in_words();
                output::note(&format!("killed {name}: its workers drain and exit {when}"));
                ids.push(done.topology_id);
            }
            Err(error) => {
                if let Some(earlier) = failure.replace(error) {
                    output::note(&format!("error: {earlier:#}"));
                }
            }
        }
    }
    if !ids.is_empty() {
        args.wait.wait_while_status(&client, &ids, "KILLED")?;
    }
    failure.map_or(Ok(()), Err)
}

#[derive(clap::Args)]
pub struct RebalanceArgs {
    /// The topology's name or id
    name: String,
    /// How many workers it should have
    #[arg(short, long, value_name = "WORKERS", value_parser = clap::value_parser!(u32).range(1..))]
    num_workers: Option<u32>,
    /// How many executors a component should have, up to its `numTasks` if that is set. Repeats
    #[arg(short, long, value_name = "COMPONENT=N", value_parser = parse_executors)]
    executor: Vec<(String, u32)>,
    #[arg(short, long, hide = true)]
    resources: Option<String>,
    #[arg(short, long, hide = true)]
    topology_conf: Option<String>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    cluster: ClientArgs,
}

fn parse_executors(text: &str) -> Result<(String, u32), &'static str> {
    text.rsplit_once('=')
        .and_then(|(component, count)| Some((component.to_owned(), count.trim().parse().ok()?)))
        .filter(|(component, count)| !component.is_empty() && *count > 0)
        .ok_or("expected COMPONENT=N, where N is 1 or more")
}

pub fn rebalance(args: RebalanceArgs) -> anyhow::Result<()> {
    if args.topology_conf.is_some() {
        let cause = "a rebalance cannot change the config: `update` the topology with -c";
        return Err(Invalid(cause.into()).into());
    }
    if args.resources.is_some() {
        output::note("warning: --resources is ignored: placement goes by slots and labels");
    }
    let executors = args.executor.into_iter().collect();
    let rebalance_options = RebalanceOptions { num_workers: args.num_workers, executors };
    let request = RebalanceRequest { rebalance_options, callback: None };
    let client = args.cluster.client()?;
    let done: TopologyOperation =
        client.post_json(args.wait.route(&args.name, "rebalance"), &request)?;
    let when = match args.wait.wait_time_secs {
        None => "after a checkpoint or, if it keeps nothing, the message timeout".into(),
        Some(_) => args.wait.in_words(),
    };
    output::note(&format!("rebalancing {}: its workers move {when}", args.name));
    args.wait.wait_while_status(&client, &[done.topology_id], "REBALANCING")
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct LogLevelArgs {
    /// The topology's name or id
    name: String,
    /// Set a logger (ROOT, a component id or a Rust module path), for SECS if given. Repeats
    #[arg(short, long, group = "change", value_name = "LOGGER=LEVEL[:SECS]", value_parser = parse_level)]
    log_setting: Vec<(String, LoggerLevel)>,
    /// Put a logger back to its usual level. Repeats
    #[arg(short, long, group = "change", value_name = "LOGGER")]
    remove_log_setting: Vec<String>,
    #[command(flatten)]
    cluster: ClientArgs,
}

fn parse_level(text: &str) -> Result<(String, LoggerLevel), String> {
    let (logger, setting) = (text.rsplit_once('=').filter(|(logger, _)| !logger.is_empty()))
        .ok_or("expected LOGGER=LEVEL, such as ROOT=DEBUG:60")?;
    let (level, secs) = setting.split_once(':').unwrap_or((setting, "0"));
    let timeout = secs.parse().map_err(|_| format!("{secs:?} is not a number of seconds"))?;
    let level = level.to_uppercase();
    if !LogLevel::NAMES.contains(&level.as_str()) {
        return Err(format!("the level must be one of {}", LogLevel::NAMES.join(", ")));
    }
    Ok((logger.into(), LoggerLevel { target_level: Some(level), timeout, ..Default::default() }))
}

pub fn set_log_level(args: LogLevelArgs) -> anyhow::Result<()> {
    let removed = args.remove_log_setting.into_iter().map(|name| (name, LoggerLevel::default()));
    let named_logger_levels: BTreeMap<_, _> = removed.chain(args.log_setting).collect();
    let route = Route::new(["topology", &args.name, "logconfig"]);
    let now: LogConfig =
        args.cluster.client()?.post_json(route, &LogConfig { named_logger_levels })?;
    for (logger, it) in &now.named_logger_levels {
        let level = it.target_level.as_deref().unwrap_or_default();
        let time = if it.timeout == 0 { String::new() } else { format!(" for {} s", it.timeout) };
        output::note(&format!("{logger} logs at {level}{time}"));
    }
    if now.named_logger_levels.is_empty() {
        output::note("every logger is at its usual level");
    }
    Ok(())
}
