//! The node's own log, on stderr. Workers and `run` log through the runtime.

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// The variable that holds a level, or a list such as `info,storm_node::supervisor=debug`.
const FILTER_ENV: &str = "STORM_LOG";

/// openraft reports every unreachable peer as an error, many times a second.
const DEFAULT_FILTER: &str = "info,openraft=off,sled=warn";

pub fn init() {
    let filter = std::env::var(FILTER_ENV).unwrap_or_default();
    let parsed = Some(&filter).filter(|filter| !filter.is_empty()).map(|filter| filter.parse());
    let targets: Targets = match parsed {
        Some(Ok(targets)) => targets,
        other => {
            if let Some(Err(error)) = other {
                super::output::note(&format!("warning: ignoring {FILTER_ENV}={filter}: {error}"));
            }
            DEFAULT_FILTER.parse().expect("the default filter is valid")
        }
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Reporting a failed write goes through `eprintln!`, which panics once stderr is closed.
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(targets).init();
}
