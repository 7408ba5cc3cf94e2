//! `monitor`: a line at each interval with one stream's throughput.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;
use storm_topology::spec::ERRORS_STREAM;
use storm_web::api::{ComponentPage, TopologyPage};

use super::client::{ClientArgs, Route};
use super::output::{self, Format};
use crate::Invalid;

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

/// Prints lines until the command is interrupted, or the topology is gone.
pub fn monitor(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client()?;
    let topology: TopologyPage = client.get(Route::topology(&args.name)?)?;
    let spouts = topology.spouts.iter().map(|spout| &spout.spout_id);
    let all = spouts.chain(topology.bolts.iter().map(|bolt| &bolt.bolt_id));
    let components: Vec<&String> = args.component.as_ref().map_or(all.collect(), |one| vec![one]);
    if !args.format.json {
        let watch = &args.watch;
        output::print(&format!(
            "topology\tcomponent\texecutors\tstream\telapsed_ms\t{watch}\tper_sec"
        ))?;
    }

    let mut earlier = BTreeMap::new();
    loop {
        let mut has_stream = false;
        for component in &components {
            let route = Route::new(["topology", &topology.summary.id, "component", component]);
            let page: ComponentPage = client.get(route)?;
            let Some(total) = args.total(&page) else { continue };
            has_stream = true;
            // A total that lacks a node's share would show as a lull and then a burst.
            if !page.incomplete.is_empty() {
                page.incomplete.iter().for_each(|gap| output::note(&format!("warning: {gap}")));
            } else if let Some((before, at)) = earlier.insert(component, (total, Instant::now())) {
                output::print(&args.line(&page, total.saturating_sub(before), at.elapsed()))?;
            }
        }
        if !has_stream {
            let whose = args.component.as_ref().unwrap_or(&args.name);
            return Err(Invalid(format!("{whose} has no stream named {:?}", args.stream)).into());
        }
        std::thread::sleep(Duration::from_secs(args.interval.into()));
    }
}

impl Args {
    /// The stream's running total, or `None` if the component is known to lack the stream.
    fn total(&self, page: &ComponentPage) -> Option<u64> {
        // A page lists a stream only once a worker has reported, and `__errors` only once it is
        // used.
        let may_come = self.stream == ERRORS_STREAM
            || page.executor_stats.iter().all(|executor| executor.state == "unknown");
        let stream = page.output_stats.iter().find(|stats| stats.stream == self.stream);
        let total =
            stream.map(|it| if self.watch == "emitted" { it.emitted } else { it.transferred });
        total.or(may_come.then_some(0))
    }

    fn line(&self, page: &ComponentPage, count: u64, elapsed: Duration) -> String {
        let ms = elapsed.as_millis() as u64;
        let rate = count as f64 / elapsed.as_secs_f64();
        let ComponentPage { name, id, executors, .. } = page;
        let stream = &self.stream;
        if !self.format.json {
            return format!("{name}\t{id}\t{executors}\t{stream}\t{ms}\t{count}\t{rate:.1}");
        }
        let line = json!({
            "topology": name, "component": id, "executors": executors,
            "stream": stream, "elapsedMs": ms, &self.watch: count, "perSec": rate,
        });
        line.to_string()
    }
}
