//! `status` and `get-errors`: how one topology is doing, and what is wrong with it.

use std::collections::BTreeMap;

use serde_json::json;
use storm_web::api::{ComponentError, ComponentRow, OutputPlace, TopologyPage, Watermark, Worker};

use super::client::{ClientArgs, Route, is_not_found};
use super::output::{self, Format, table};

/// How many errors the text shows. `--json` has all that the cluster keeps.
const ERRORS_SHOWN: usize = 5;
const EVENTS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The topology's name or id
    name: String,
    /// Count only the last 600, 10800 or 86400 seconds
    #[arg(long, value_name = "SECS", value_parser = ["600", "10800", "86400"], hide_possible_values = true)]
    window: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    cluster: ClientArgs,
}

pub fn status(args: Args) -> anyhow::Result<()> {
    let route = Route::topology(&args.name)?;
    let route = args.window.iter().fold(route, |route, window| route.with("window", window));
    let page: TopologyPage = args.cluster.client()?.get(route)?;
    warn_of_gaps(&page);
    if args.format.json {
        return output::json(&page);
    }
    let sections = [
        headline(&page),
        section("Halted", halts(&page)),
        section("Checkpoint problems", of_workers(&page, |it| &it.checkpoint_problem)),
        components(&page),
        workers(&page),
        lag(&page),
        section("Watermarks", watermarks(&page)),
        section("Output in data folders", outputs(&page)),
        section("Not placed", page.unplaced.iter().cloned()),
        section("Failed tuples", fails(&page)),
        section("Latest errors", errors(&page)),
        section("Events", events(&page)),
    ];
    let sections: Vec<String> = sections.into_iter().filter(|text| !text.is_empty()).collect();
    output::print(&sections.join("\n\n"))
}

fn warn_of_gaps(page: &TopologyPage) {
    page.incomplete.iter().for_each(|gap| output::note(&format!("warning: {gap}")));
}

fn headline(page: &TopologyPage) -> String {
    let it = &page.summary;
    let running = page.workers.iter().filter(|worker| worker.state == "running").count();
    let mut lines = vec![format!(
        "{} is {}{}, submitted {} ago as {}\n{running} of {} workers running, {} executors, {} tasks",
        it.name,
        it.status,
        if it.halted.is_some() { " but HALTED" } else { "" },
        it.uptime.uptime,
        it.id,
        (it.workers_requested as usize).max(it.workers_total),
        it.executors_total,
        it.tasks_total,
    )];
    lines.extend(
        page.guarantee.as_ref().map(|guarantee| format!("{guarantee}, {}", checkpoint(page))),
    );
    if let Some(update) = it.update.as_ref().filter(|update| update.state != "updated") {
        let cause = update.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        lines.push(format!("its latest update is {}{cause}", update.state.replace('_', " ")));
    }
    lines.join("\n")
}

fn checkpoint(page: &TopologyPage) -> String {
    let Some(all) = &page.checkpoints else { return "with no state to checkpoint".into() };
    let Some(it) = &all.latest else {
        return format!("attempt {}, no checkpoint yet", all.attempt);
    };
    format!(
        "attempt {}, checkpoint {} is {:.1} s old, holds {}, wrote {} and took {} ms",
        all.attempt,
        it.number,
        it.age_ms as f64 / 1000.0,
        size(it.state_bytes),
        size(it.written_bytes),
        it.duration_ms,
    )
}

pub fn size(bytes: u64) -> String {
    match [(30, "GiB"), (20, "MiB"), (10, "KiB")].iter().find(|(bits, _)| bytes >> bits > 0) {
        Some((bits, unit)) => format!("{:.1} {unit}", bytes as f64 / (1u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}

fn of_workers(
    page: &TopologyPage,
    text: fn(&Worker) -> &Option<String>,
) -> impl Iterator<Item = String> {
    let said = move |it: &Worker| Some(format!("worker {}: {}", it.index, text(it).as_ref()?));
    page.workers.iter().filter_map(said)
}

/// Why the topology is halted, as its workers say now or else as the cluster last heard.
fn halts(page: &TopologyPage) -> impl Iterator<Item = String> {
    let is_silent = page.workers.iter().all(|worker| worker.halted.is_none());
    of_workers(page, |it| &it.halted).chain(page.summary.halted.clone().filter(|_| is_silent))
}

fn components(page: &TopologyPage) -> String {
    let row = |id: &str, role: &str, it: &ComponentRow, latency: &str, capacity: &str| {
        [
            id.into(),
            role.into(),
            it.executors.to_string(),
            it.counts.emitted.to_string(),
            it.counts.acked.to_string(),
            it.counts.failed.to_string(),
            it.counts.rejected.to_string(),
            latency.into(),
            capacity.into(),
            if role == "bolt" { format!("{:.0}%", it.queue_fill * 100.0) } else { String::new() },
            states(page, id),
        ]
    };
    let spouts = (page.spouts.iter())
        .map(|it| row(&it.spout_id, "spout", &it.component, &it.work.complete_latency, ""));
    let bolts = page.bolts.iter().map(|it| {
        row(&it.bolt_id, "bolt", &it.component, &it.load.work.execute_latency, &it.load.capacity)
    });
    let headings = [
        "COMPONENT",
        "TYPE",
        ">EXECUTORS",
        ">EMITTED",
        ">ACKED",
        ">FAILED",
        ">REJECTED",
        ">LATENCY_MS",
        ">CAPACITY",
        ">QUEUE",
        "STATE",
    ];
    table(headings, spouts.chain(bolts))
}

/// What a component's executors are doing, with counts where they differ.
fn states(page: &TopologyPage, component: &str) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for executor in page.executor_stats.iter().filter(|it| it.component == component) {
        *counts.entry(&executor.state).or_default() += 1;
    }
    let describe = |(state, count): (&&str, &usize)| match counts.len() {
        1 => state.to_string(),
        _ => format!("{count} {state}"),
    };
    counts.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn workers(page: &TopologyPage) -> String {
    if page.workers.is_empty() {
        return String::new();
    }
    let rows = page.workers.iter().map(|it| {
        let state = match &it.unreachable[..] {
            peers @ [_, ..] if it.state == "running" => format!("running, cannot reach {peers:?}"),
            _ => it.state.clone(),
        };
        [
            it.index.to_string(),
            it.supervisor_address.clone(),
            it.port.to_string(),
            it.pid.map(|pid| pid.to_string()).unwrap_or_default(),
            state,
            it.uptime.uptime.clone(),
            it.restarts.to_string(),
            it.component_num_tasks.keys().cloned().collect::<Vec<_>>().join(", "),
        ]
    });
    table(["WORKER", "NODE", ">PORT", ">PID", "STATE", ">UPTIME", ">RESTARTS", "COMPONENTS"], rows)
}

fn lag(page: &TopologyPage) -> String {
    let mut rows = Vec::new();
    for (id, spout) in page.lag() {
        for (topic, partitions) in spout.spout_lag_result {
            let mut partitions: Vec<_> = partitions.into_iter().collect();
            // A stable sort by length puts the numbers in order.
            partitions.sort_by_key(|(number, _)| number.len());
            rows.extend(partitions.into_iter().map(|(number, it)| {
                let offsets = [it.consumer_committed_offset, it.log_head_offset, it.lag];
                let [position, end, lag] = offsets.map(|offset| offset.to_string());
                [id.clone(), topic.clone(), number, position, end, lag]
            }));
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    table(["SPOUT", "TOPIC", ">PARTITION", ">POSITION", ">END", ">LAG"], rows)
}

/// A line for each component that has a watermark or has had late tuples.
fn watermarks(page: &TopologyPage) -> impl Iterator<Item = String> {
    let spouts = page.spouts.iter().map(|it| (&it.spout_id, &it.component));
    let bolts = page.bolts.iter().map(|it| (&it.bolt_id, &it.component));
    let mut lines = Vec::new();
    for (id, component) in spouts.chain(bolts) {
        let mut facts = Vec::from_iter(component.watermark.as_ref().map(watermark));
        match component.counts.late {
            0 => {}
            1 => facts.push("1 tuple was late".into()),
            late => facts.push(format!("{late} tuples were late")),
        }
        if !facts.is_empty() {
            lines.push(format!("{id}: {}", facts.join("; ")));
        }
    }
    // An executor that does not report its watermark may have late tuples that it does not report.
    let has_none_late = |it: &ComponentRow| {
        it.counts.late == 0 && !it.watermark.as_ref().is_some_and(|watermark| watermark.partial)
    };
    if !lines.is_empty() && page.bolts.iter().all(|it| has_none_late(&it.component)) {
        lines.push("0 tuples were late".into());
    }
    lines.into_iter()
}

fn watermark(watermark: &Watermark) -> String {
    let Watermark { unix_ms, held_by, explanation, partial, .. } = watermark;
    let time = match *unix_ms {
        None if *partial && held_by == "unknown" => {
            return "watermark unknown, since its executors do not report one".into();
        }
        None => "no watermark".into(),
        Some(unix_ms) => match jiff::Timestamp::from_millisecond(unix_ms) {
            Ok(time) => format!("watermark {time}"),
            Err(_) => format!("watermark {unix_ms} ms since 1970"),
        },
    };
    let caveat = if *partial { " (partial: some of its executors do not report)" } else { "" };
    format!("{time}{caveat}, {explanation}")
}

fn outputs(page: &TopologyPage) -> impl Iterator<Item = String> {
    page.outputs.iter().map(|OutputPlace { node, path, confirmed }| match confirmed {
        true => format!("node {node}: {path}"),
        false => format!("node {node} does not answer, and may have {path} in its data folder"),
    })
}

fn fails(page: &TopologyPage) -> impl Iterator<Item = String> {
    page.spouts.iter().flat_map(|spout| {
        spout.work.fails.iter().map(|it| {
            let place = it.component.as_ref().map(|bolt| format!(" in {bolt}")).unwrap_or_default();
            format!("{} from {}: {}{place}", it.count, spout.spout_id, it.reason)
        })
    })
}

/// The latest error of each source, so that a noisy source does not hide the others.
fn errors(page: &TopologyPage) -> impl Iterator<Item = String> {
    let mut seen = std::collections::BTreeSet::new();
    let latest = page.errors.iter().filter(move |error| seen.insert(source(error)));
    latest.take(ERRORS_SHOWN).map(|it| {
        let time = timestamp(it.place.error_time.unwrap_or_default().saturating_mul(1000));
        format!("{time}  {}: {}", source(it), it.error)
    })
}

fn source(error: &ComponentError) -> String {
    let port = error.place.error_port.unwrap_or_default();
    error.component.clone().unwrap_or_else(|| format!("worker {}:{port}", error.place.error_host))
}

fn events(page: &TopologyPage) -> impl Iterator<Item = String> {
    let latest = page.events.iter().skip(page.events.len().saturating_sub(EVENTS_SHOWN));
    latest.map(|event| format!("{}  {}", timestamp(event.unix_ms), event.message))
}

pub fn timestamp(unix_ms: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(unix_ms.try_into().unwrap_or_default());
    format!("{:.0}", time.unwrap_or_default())
}

/// Lays out entries under a title. The text is empty if there are none.
fn section(title: &str, entries: impl Iterator<Item = String>) -> String {
    let body: String =
        entries.map(|entry| format!("\n  {}", entry.trim_end().replace('\n', "\n    "))).collect();
    if body.is_empty() { body } else { format!("{title}:{body}") }
}

#[derive(clap::Args)]
pub struct ErrorsArgs {
    /// The topology's name or id
    name: String,
    /// Changes nothing: the output is always JSON
    #[arg(long, hide = true)]
    json: bool,
    #[command(flatten)]
    cluster: ClientArgs,
}

/// Prints Storm's JSON, with the errors of the workers themselves beside it.
pub fn get_errors(args: ErrorsArgs) -> anyhow::Result<()> {
    let page = args.cluster.client()?.get::<TopologyPage>(Route::topology(&args.name)?);
    if let Some(error) = page.as_ref().err().filter(|error| is_not_found(error)) {
        output::json(&json!({ "Failure": error.to_string() }))?;
    }
    let page = page?;
    warn_of_gaps(&page);
    let mut components = BTreeMap::new();
    let mut workers = BTreeMap::new();
    for error in &page.errors {
        let errors = if error.component.is_some() { &mut components } else { &mut workers };
        errors.entry(source(error)).or_insert(&error.error);
    }
    output::json(&json!({
        "Topology Name": page.summary.name,
        "Comp-Errors": components,
        "Worker-Errors": workers,
    }))
}
