//! `monitor`: a line at each interval with one stream's throughput.

use std::time::{Duration, Instant};

use serde_json::json;
use storm_web::api::{ComponentPage, TopologyPage};

use super::Invalid;
use super::client::{ClientArgs, Route};
use super::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id
    name: String,
    /// The time between lines
    #[arg(short, long, value_name = "SECS", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
    /// The component to watch [default: every one that has the stream]
    #[arg(short = 'm', long)]
    component: Option<String>,
    /// The stream to watch
    #[arg(short, long, default_value = "default")]
    stream: String,
    /// Count calls of emit, or deliveries to tasks
    #[arg(short, long, default_value = "emitted", value_parser = ["emitted", "transferred"])]
    watch: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

/// Runs until it is interrupted, or the topology is gone.
pub fn monitor(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let topology: TopologyPage = client.get(Route::topology(&args.name)?)?;
    let spouts = topology.spouts.iter().map(|spout| &spout.spout_id);
    let all = spouts.chain(topology.bolts.iter().map(|bolt| &bolt.bolt_id));
    let components: Vec<&String> = args.component.as_ref().map_or(all.collect(), |one| vec![one]);
    let read = |component: &str| {
        let route = Route::new(["topology", &topology.summary.id, "component", component]);
        let page: ComponentPage = client.get(route.with("sys", "true"))?;
        let stream = page.output_stats.iter().find(|stats| stats.stream == args.stream);
        let total =
            stream.map(|it| if args.watch == "emitted" { it.emitted } else { it.transferred });
        anyhow::Ok((page, total))
    };

    let mut watched = Vec::new();
    for component in components {
        if let (_, Some(total)) = read(component)? {
            watched.push((component, total, Instant::now()));
        }
    }
    if watched.is_empty() {
        let whose = args.component.as_ref().unwrap_or(&args.name);
        return Err(Invalid(format!("{whose} has no stream named {:?}", args.stream)).into());
    }

    if !args.format.json {
        let watch = &args.watch;
        output::print(&format!("topology\tcomponent\texecutors\tstream\tms\t{watch}\tper_second"))?;
    }
    loop {
        std::thread::sleep(Duration::from_secs(args.interval.into()));
        for (component, before, since) in &mut watched {
            let (page, total) = read(component)?;
            // A total that lacks a node's share would show as a lull and then a burst.
            let Some(total) = total.filter(|_| page.incomplete.is_empty()) else {
                page.incomplete.iter().for_each(|gap| output::note(&format!("warning: {gap}")));
                continue;
            };
            let count = total.saturating_sub(std::mem::replace(before, total));
            let elapsed = std::mem::replace(since, Instant::now()).elapsed();
            let (ms, rate) = (elapsed.as_millis() as u64, count as f64 / elapsed.as_secs_f64());
            let (name, executors, stream) = (&page.name, page.executors, &args.stream);
            output::print(&if args.format.json {
                let line = json!({
                    "topology": name, "component": component, "executors": executors,
                    "stream": stream, "ms": ms, &args.watch: count, "perSecond": rate,
                });
                line.to_string()
            } else {
                format!("{name}\t{component}\t{executors}\t{stream}\t{ms}\t{count}\t{rate:.1}")
            })?;
        }
    }
}
