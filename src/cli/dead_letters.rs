//! `dead-letters`: lists, replays or drops the rejected and late records that no bolt took.

use storm_web::api::{DeadLetter, DeadLetters, DeadLettersChanged};

use super::client::{Client, ClientArgs, Route};
use super::output;
use crate::Invalid;

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id
    name: String,
    /// Feed each once to the component that refused it. This restarts the workers
    #[arg(long)]
    replay: bool,
    /// Drop them all. This restarts the workers
    #[arg(long)]
    clear: bool,
    /// Print JSON, one object to a line
    #[arg(long, env = "STORM_JSON")]
    json: bool,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn dead_letters(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let (action, done) = match (args.replay, args.clear) {
        (true, true) => return Err(Invalid("give only one of --replay and --clear".into()).into()),
        (true, _) => ("replay", "replayed"),
        (_, true) => ("clear", "dropped"),
        _ => return list(&client, &args),
    };
    let route = Route::new(["topology", &args.name, "dead-letters", action]);
    let changed: DeadLettersChanged = client.post_and_wait(route)?;
    if args.json {
        return output::print(&serde_json::to_string(&changed)?);
    }
    let DeadLettersChanged { before, after } = changed;
    output::print(&format!(
        "{done} {before} dead letter(s) of {}, which now has {after}",
        args.name
    ))?;
    if args.replay && after > 0 {
        output::note(
            "a letter stays if it is refused again, or if its component is gone or no longer takes its fields",
        );
    }
    Ok(())
}

fn list(client: &Client, args: &Args) -> anyhow::Result<()> {
    let mut offset = Some(0);
    while let Some(from) = offset {
        let route = Route::new(["topology", &args.name, "dead-letters"]);
        let page: DeadLetters =
            client.get(route.with("offset", &from.to_string()).with("limit", "10000"))?;
        for letter in &page.dead_letters {
            output::print(&if args.json {
                serde_json::to_string(letter)?
            } else {
                in_words(letter)
            })?;
        }
        if page.count == 0 {
            output::note(&format!("{} has no dead letters", args.name));
        }
        offset = page.next;
    }
    Ok(())
}

fn in_words(letter: &DeadLetter) -> String {
    let DeadLetter { time, component, cause, position, record, .. } = letter;
    let cause = cause.replace('\n', " ");
    format!("{time}  {component}: {cause}\n  from {position}\n  {record}")
}
