//! `tap`: samples of the tuples that a running component emits or receives.

use std::io::IsTerminal;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use storm_topology::tap::MAX_PER_SEC;
use storm_web::api::{SampledTuple, Tapped};
use tokio::signal::unix::{SignalKind, signal};

use super::client::{Client, ClientArgs, Refused, Route};
use super::output::{self, Format};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// After this long with no sample, the command says why there may be none.
const QUIET_AFTER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id
    name: String,
    /// A spout's or a bolt's id
    component: String,
    /// Show what it receives, not what it emits. The default for a bolt that emits nothing
    #[arg(long = "in")]
    inputs: bool,
    /// Show only this stream, such as __errors
    #[arg(short, long)]
    stream: Option<String>,
    /// The most tuples a second
    #[arg(
        short,
        long,
        value_name = "N",
        default_value_t = 10,
        value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PER_SEC))
    )]
    rate: u32,
    /// End after this many tuples
    #[arg(
        short = 'n',
        long,
        value_name = "N",
        value_parser = clap::value_parser!(u64).range(1..)
    )]
    count: Option<u64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

enum Event {
    Reply(anyhow::Result<Box<Tapped>>),
    Interrupted,
}

pub fn tap(args: Args) -> anyhow::Result<()> {
    let events = listen(&args)?;
    let mut shown = 0;
    let mut dropped = 0u64;
    let mut gaps = Vec::new();
    let mut started = None;
    let mut has_explained = false;
    while let Ok(Event::Reply(reply)) = events.recv() {
        let reply = match reply {
            Err(error) if started.is_some() && super::client::is_not_found(&error) => {
                output::note(&format!("{error}"));
                break;
            }
            Err(error) if started.is_some() && is_transient(&error) => {
                Tapped { incomplete: vec![error.to_string()], ..Tapped::default() }
            }
            reply => *reply?,
        };
        let started = started.get_or_insert_with(|| {
            let verb = if reply.direction == "in" { "receives" } else { "emits" };
            let id = &args.component;
            let rate = args.rate;
            output::note(&format!("sampling what {id} {verb}, up to {rate} tuples a second"));
            Instant::now()
        });
        for gap in reply.incomplete.iter().filter(|gap| !gaps.contains(*gap)) {
            output::note(&format!("warning: {gap}"));
        }
        gaps = reply.incomplete;

        let room = args.count.map_or(u64::MAX, |count| count - shown);
        let taken = room.min(reply.tuples.len() as u64);
        let lines = reply.tuples[..taken as usize].iter().map(|it| line(it, args.format.json));
        output::print(&lines.collect::<anyhow::Result<String>>()?)?;
        shown += taken;
        dropped =
            dropped.saturating_add(reply.dropped).saturating_add(reply.tuples.len() as u64 - taken);
        if args.count == Some(shown) || is_stdout_closed() {
            break;
        }
        if shown == 0 && started.elapsed() > QUIET_AFTER && !has_explained {
            has_explained = true;
            output::note(&no_tuples_note(&args.name, dropped));
        }
    }
    if started.is_some() {
        // A terminal has just echoed `^C`.
        let gap = if std::io::stderr().is_terminal() { "\n" } else { "" };
        output::note(&format!("{gap}{shown} tuples shown, and {dropped} more passed"));
    }
    Ok(())
}

/// Polls for samples on a thread of its own, so that Ctrl-C does not wait for a slow node.
fn listen(args: &Args) -> anyhow::Result<Receiver<Event>> {
    let (replies, events) = mpsc::sync_channel(0);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut interrupts = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
    let interrupted = replies.clone();
    std::thread::spawn(move || {
        runtime.block_on(interrupts.recv());
        std::thread::spawn(move || interrupted.send(Event::Interrupted));
        // The printing thread may be stuck behind a reader that has stalled.
        std::thread::sleep(Duration::from_secs(1));
        std::process::exit(0);
    });

    let client = args.cluster.client()?;
    let name = args.name.clone();
    let component = args.component.clone();
    let rate = args.rate.to_string();
    let stream = args.stream.clone().unwrap_or_default();
    let direction = if args.inputs { "in" } else { "" };
    let route = move |topology: &str| {
        let route = Route::new(["topology", topology, "component", &component, "tap"]);
        route.with("rate", &rate).with("stream", &stream).with("direction", direction)
    };
    std::thread::spawn(move || {
        follow(&client, name, route, |it| replies.send(Event::Reply(it.map(Box::new))).is_ok())
    });
    Ok(events)
}

/// Polls the topology that first answered, and never a later one of the same name.
fn follow(
    client: &Client,
    mut topology: String,
    route: impl Fn(&str) -> Route,
    pass_on: impl Fn(anyhow::Result<Tapped>) -> bool,
) {
    let mut cursor = String::new();
    loop {
        let reply = client.get::<Tapped>(route(&topology).with("cursor", &cursor));
        if let Ok(reply) = &reply {
            topology = reply.topology_id.clone();
            cursor = reply.cursor.clone();
        }
        if !pass_on(reply) {
            return;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn is_transient(error: &anyhow::Error) -> bool {
    let passing = [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS];
    error.downcast_ref::<Refused>().is_some_and(|it| passing.contains(&it.status))
}

/// Whether stdout's reader has gone. With no tuple to write, no write would fail, and `tap | head`
/// would never end.
fn is_stdout_closed() -> bool {
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

fn no_tuples_note(topology: &str, dropped: u64) -> String {
    match dropped {
        0 => format!("no tuple has passed yet; `storm-node doctor {topology}` may say why"),
        _ => "its tuples arrive folded into partial results; tap the component that emits them"
            .into(),
    }
}

fn line(tuple: &SampledTuple, as_json: bool) -> anyhow::Result<String> {
    if as_json {
        return Ok(serde_json::to_string(tuple)? + "\n");
    }
    let SampledTuple { unix_ms, task, source, stream, .. } = tuple;
    let time = jiff::Timestamp::from_millisecond(*unix_ms as i64).unwrap_or_default();
    let from = if tuple.direction == "in" { format!("{source}/") } else { String::new() };
    let values = tuple.fields.iter().zip(&tuple.values).map(|(field, it)| format!(" {field}={it}"));
    let values = values.collect::<String>();
    let cut = if tuple.cut { " (cut)" } else { "" };
    Ok(format!("{time:.3} task {task} {from}{stream}:{values}{cut}").replace('\n', " ") + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tuple_is_one_line_and_its_numbers_keep_their_digits() {
        let json = r#"{"unixMs":1500,"task":4,"direction":"in","source":"a","stream":"s","fields":["price","no\nte"],"values":[0.10000000000000000010,"x\ny"],"cut":true}"#;
        let tuple = serde_json::from_str(json).unwrap();
        assert_eq!(line(&tuple, true).unwrap(), format!("{json}\n"));
        let text = r#"1970-01-01T00:00:01.500Z task 4 a/s: price=0.10000000000000000010 no te="x\ny" (cut)"#;
        assert_eq!(line(&tuple, false).unwrap(), format!("{text}\n"));
    }
}
