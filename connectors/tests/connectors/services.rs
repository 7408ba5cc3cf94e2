//! What the tests against real servers share.

use std::time::Duration;

use storm_connectors::Tls;
use storm_runtime::OwnedTuple;
use storm_runtime::testing::{SpoutHarness, TopologyHarness};

/// Small steps, since a server works in real time meanwhile.
pub const STEP: Duration = Duration::from_millis(20);

/// Runs with a moving clock, for back-offs and checkpoints, until `condition` holds.
#[track_caller]
pub fn run_with_clock(
    harness: &mut TopologyHarness,
    mut condition: impl FnMut(&mut TopologyHarness) -> bool,
) {
    harness.run_until(|harness| {
        harness.advance(STEP);
        condition(harness)
    });
}

/// Waits for at least this many tuples.
#[track_caller]
pub fn take(spout: &mut SpoutHarness, count: usize) -> Vec<OwnedTuple> {
    let mut tuples = Vec::new();
    spout.run_until(|spout| {
        spout.advance(STEP);
        tuples.extend(spout.drain());
        tuples.len() >= count
    });
    tuples
}

/// Trusts and presents a server's own certificate, if its folder is taken for the resources.
pub fn own_certificate() -> Tls {
    let mut tls = Tls::default();
    tls.ca = Some("tls.crt".into());
    tls.certificate = Some("tls.crt".into());
    tls.key = Some("tls.key".into());
    tls
}
