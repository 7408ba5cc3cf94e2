//! What an open dashboard and a tap cost. One job runs on, and is watched for one second of each
//! two, so that the machine's own drift falls on both kinds of second alike.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use storm_bench::cluster::{Cluster, wait_for};
use tempfile::TempDir;

use crate::engines::Places;
use crate::folder::{self, Reading};
use crate::protocol::Job;

const PERIOD: Duration = Duration::from_secs(1);
/// All that a topology's page and a component's page ask for, which they do at most every 2 s.
const PAGES: [&str; 6] = [
    "?window=600",
    "/graph",
    "/history?window=600",
    "/doctor",
    "/component/count?window=600",
    "/history?window=600&component=count",
];

pub fn run(job: &Job, places: &Places, pairs: u16) -> Result<()> {
    let folder = TempDir::new_in(&places.scratch)?;
    let cluster = Cluster::start_in(places.node.clone(), folder, job.nodes as usize, false)?;
    folder::create(job, "run")?;
    cluster.cli(0, &["submit", &places.program.to_string_lossy(), "--", "job", &job.to_json()])?;
    let is_flowing = |it: &Reading| it.is_open(job) && it.done() > 0;
    wait_for("tuples flow", || Reading::take(job).ok().filter(is_flowing))?;
    sleep(PERIOD * 3);

    let mut ratios = Vec::new();
    let mut samples = 0;
    for pair in 0..pairs {
        let mut rates = [0.0; 2];
        for is_watched in [pair % 2 == 0, pair % 2 == 1] {
            let before = Reading::take(job)?;
            let began = Instant::now();
            if is_watched {
                samples += watch(&cluster, &job.name)?;
            }
            sleep(PERIOD.saturating_sub(began.elapsed()));
            rates[usize::from(is_watched)] = Reading::take(job)?.rate_since(&before);
        }
        ratios.push(rates[1] / rates[0]);
    }
    ensure!(samples > 0, "the tap caught nothing");
    folder::command(job, "pause")?;
    wait_for("all is counted and acked", || Reading::take(job).ok()?.check_drained(job).ok())?;
    let (cost, margin) = cost(&ratios);
    println!(
        "watching costs {:.1}% ± {:.1}% of the rate, over {pairs} pairs; {samples} tuples sampled",
        cost * 100.0,
        margin * 100.0
    );
    Ok(())
}

/// Taps the busiest stream for one spell, and loads the pages. Gives the number of samples.
fn watch(cluster: &Cluster, name: &str) -> Result<usize> {
    let get = |route: &str| -> Result<Value> {
        let reply = cluster.get(0, &format!("topology/{name}{route}"));
        reply.with_context(|| format!("{route} failed"))
    };
    let tapped = get(&format!("/component/split/tap?leaseMs={}", PERIOD.as_millis()))?;
    PAGES.into_iter().try_for_each(|route| get(route).map(drop))?;
    Ok(tapped["tuples"].as_array().map_or(0, Vec::len))
}

/// The share of the rate that is lost, by the geometric mean, and its 95% margin.
fn cost(ratios: &[f64]) -> (f64, f64) {
    let count = ratios.len() as f64;
    let mean = ratios.iter().map(|it| it.ln()).sum::<f64>() / count;
    let variance = ratios.iter().map(|it| (it.ln() - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (1.0 - mean.exp(), 1.96 * (variance / count).sqrt())
}
