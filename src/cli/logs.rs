//! `logs`: the logs of a topology's workers and of its `setup`, from every node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;
use storm_web::api::{LogFile, LogFiles, LogText};

use super::client::{Client, ClientArgs, Refused, Route};
use super::output::{self, Format};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);
/// The most chunks read from one log before the next has its turn. A worker can log faster than it
/// is read, and must not keep a command without `--follow` from ending. All of a log's files hold
/// fewer chunks than this.
const CHUNKS_PER_TURN: usize = 100;
const CHUNKS_PER_FOLLOWED_TURN: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id. It may have been killed
    name: String,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
    /// How many of each log's last lines to start with
    #[arg(short = 'n', long, value_name = "LINES", default_value_t = 200)]
    tail: u32,
    /// Only the lines that hold this text, in either case
    #[arg(short, long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn logs(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let list = |topology: &str| client.get::<LogFiles>(Route::new(["topology", topology, "logs"]));
    let mut listing = list(&args.name)?;
    if listing.logs.is_empty() && !args.follow {
        output::note(&format!("{} has no logs yet", args.name));
    }

    let mut cursors = BTreeMap::new();
    let mut warned = BTreeSet::new();
    let mut tail = args.tail;
    loop {
        let mut gaps = BTreeSet::from_iter(listing.incomplete.iter().cloned());
        for log in &listing.logs {
            let cursor = cursors.entry(log.link.clone()).or_default();
            match print_new_lines(&client, &args, &listing.topology_id, log, tail, cursor) {
                Err(error) if error.is::<Refused>() => {
                    let file = &log.file;
                    let node = &log.supervisor_address;
                    gaps.insert(format!("cannot read {file} of {node}: {error}"));
                }
                result => result?,
            }
        }
        gaps.difference(&warned).for_each(|gap| output::note(&format!("warning: {gap}")));
        warned = gaps;
        if !args.follow {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
        listing = list(&listing.topology_id)?;
        // A log that appears from now on is a new worker's, whose first lines matter most.
        tail = tail.max(1000);
    }
}

fn print_new_lines(
    client: &Client,
    args: &Args,
    topology_id: &str,
    log: &LogFile,
    tail: u32,
    cursor: &mut Option<String>,
) -> anyhow::Result<()> {
    let route = Route::new(["topology", topology_id, "logs", &log.supervisor_id, &log.file]);
    let route = route.with("search", args.search.as_deref().unwrap_or_default());
    let node = &log.supervisor_address;
    let source = format!("{node} {}", log.file.trim_end_matches(".log"));
    for _ in 0..if args.follow { CHUNKS_PER_FOLLOWED_TURN } else { CHUNKS_PER_TURN } {
        let chunk: LogText = client.get(match cursor {
            Some(cursor) => route.clone().with("cursor", cursor),
            None => route.clone().with("tail", &tail.to_string()),
        })?;
        *cursor = Some(chunk.cursor);
        if chunk.text.is_empty() {
            break;
        }
        let render = |line| match args.format.json {
            true => format!("{}\n", json!({ "node": node, "file": log.file, "line": line })),
            false => format!("{source} | {line}\n"),
        };
        output::print(&chunk.text.lines().map(render).collect::<String>())?;
    }
    Ok(())
}
