//! Real nodes in a temporary folder, for tests to drive as a user would.
//!
//! ```ignore
//! let cluster = Cluster::start(3);
//! cluster.write("job/topology.yaml", YAML);
//! cluster.cli(["submit", "job/topology.yaml"]).succeeds();
//! wait_until("every line is acked", || cluster.acked("job") == 100);
//! cluster.nodes[1].kill_host();
//! ```
//!
//! When a test ends, every process that it started is killed, and a failed one prints its logs.
//! With `TEST_KEEP=1`, a failed one also keeps its folder. `TEST_BINARIES` names a folder with
//! copies of `storm-node` and `fixture`, for a long run that a rebuild must not disturb.

mod cluster;
mod fixture;
mod node;
mod process;
mod sandbox;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::{Cluster, share_turn};
pub use fixture::FIXTURE;
pub use node::{Node, client, free_address};
pub use process::{Process, SANDBOX_ENV};
pub use sandbox::{Output, Running, Sandbox};

/// How long a wait lasts. That is far more than anything takes, since only a failing test uses it
/// up.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The path of one of this package's programs.
pub fn binary(name: &str) -> String {
    let copy = std::env::var_os("TEST_BINARIES").map(|folder| PathBuf::from(folder).join(name));
    copy.unwrap_or_else(|| Path::new(FIXTURE).with_file_name(name)).display().to_string()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Checks a condition again and again, to show that something does not happen.
#[track_caller]
pub fn holds_for(time: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while started.elapsed() < time {
        assert!(condition(), "after {:?}, it no longer holds that {what}", started.elapsed());
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The items of a JSON array. Anything else has none.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
