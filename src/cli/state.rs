//! `state`: what a running bolt has for one key.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use serde_json::value::RawValue;
use storm_web::api::KeyState;

use super::client::{ClientArgs, Refused, Route};
use super::output::{self, Format};

/// How long to try again while the key's task is starting or rolling back.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(id = "state")]
pub struct Args {
    /// The topology's name or id
    name: String,
    /// A bolt's id
    component: String,
    /// The value of each of the key's fields, in order. Put `--` before one that starts with `-`
    #[arg(allow_negative_numbers = true)]
    key: Vec<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn state(args: Args) -> anyhow::Result<()> {
    let route = Route::new(["topology", &args.name, "component", &args.component, "state"]);
    let route = args.key.iter().fold(route, |route, value| route.with("key", value));
    let client = args.cluster.client()?;
    let started = Instant::now();
    let found: KeyState = loop {
        match client.get(route.clone()) {
            Err(error) if is_passing(&error) && started.elapsed() < PATIENCE => {
                std::thread::sleep(RETRY_PAUSE);
            }
            found => break found?,
        }
    };
    if found.cut {
        output::note("warning: the state is too large to show whole");
    }
    if args.format.json {
        return output::json(&found);
    }
    if found.state.get() == "null" {
        output::note(&format!("`{}` has no state for this key", found.component));
        return Ok(());
    }
    output::print(&in_words(&found.state))
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|it| it.status == StatusCode::SERVICE_UNAVAILABLE)
}

/// Gives a line to each state, and to each item of one that is a list.
fn in_words(state: &RawValue) -> String {
    let Ok(states) = serde_json::from_str::<BTreeMap<String, &RawValue>>(state.get()) else {
        return state.get().into();
    };
    let line = |(name, value): (String, &RawValue)| {
        let name = name.replace('\n', " ");
        match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(items) if !items.is_empty() => {
                let items: Vec<_> = items.iter().map(|item| item.get()).collect();
                format!("{name}:\n  {}\n", items.join("\n  "))
            }
            _ => format!("{name}: {value}\n"),
        }
    };
    states.into_iter().map(line).collect()
}
