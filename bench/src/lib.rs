//! Internal to storm-node: what its benchmarks share.

pub mod cluster;
pub mod jvm;
mod node;
pub mod orders;
pub mod probe;
mod process;

use std::time::{Duration, Instant};

pub use node::Node;
pub use process::*;

/// The middle value, or the higher of the middle two. `values` must not be empty.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Polls until `probe` gives a value.
pub fn wait_for<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Option<T>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = probe() {
            return Ok(value);
        }
        anyhow::ensure!(began.elapsed() < limit, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
