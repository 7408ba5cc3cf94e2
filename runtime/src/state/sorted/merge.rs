//! Compaction: which runs to merge, and the merge itself.
//!
//! Runs of like size are merged four at a time, so a record is rewritten once for each fourfold
//! growth. All runs are merged once the newer ones come to half of the oldest, which bounds the
//! space that superseded records take.

use std::sync::mpsc::Sender;

use storm_topology::checkpoint::Layout;

use super::format::head_of;
use super::{Part, RunWriter, Scan, Size};
use crate::state::record::{Expiry, Payload};
use crate::{Error, Result};

const FAN_IN: usize = 4;
/// A smaller run counts as this large, so that tiny runs do not pile up.
const LEAST_BYTES: u64 = 4096;

/// The first of the runs to merge with all later ones. Those before `first_free` are being merged.
pub(super) fn plan(runs: &[Size], first_free: usize) -> Option<usize> {
    let (oldest, newer) = runs.split_first()?;
    let newer: Size = newer.iter().copied().sum();
    // Tombstones are small, so their count tells better how much they would free.
    let is_wasteful = newer.bytes > oldest.bytes / 2 || newer.records > oldest.records / 2;
    if first_free == 0 && is_wasteful {
        return Some(0);
    }
    let bytes = |run: &Size| run.bytes.max(LEAST_BYTES) as f64;
    let is_outgrown =
        |at: &usize| bytes(&runs[*at]) * 2.5 <= runs[at + 1..].iter().map(bytes).sum();
    (first_free..(runs.len() + 1).saturating_sub(FAN_IN)).find(is_outgrown)
}

/// What a merge reports.
pub(super) enum Progress {
    /// With these parts, the output has all that the inputs have below this head.
    Reached(u64, Vec<Part>),
    Done(Vec<Part>),
    Failed(Error),
}

pub(super) struct Job {
    pub layout: Layout,
    pub inputs: Vec<Vec<Part>>,
    pub output: RunWriter,
    /// If no run is older than the inputs, tombstones and what has expired can go.
    pub purge: Option<Expiry>,
}

impl Job {
    /// It stops early once nobody listens.
    pub fn run(self, progress: &Sender<Progress>) {
        let outcome = self.merge(progress);
        let _ = progress.send(outcome.map_or_else(Progress::Failed, Progress::Done));
    }

    fn merge(self, progress: &Sender<Progress>) -> Result<Vec<Part>> {
        let Self { layout, inputs, mut output, purge } = self;
        let mut scan = Scan::new(layout, inputs.iter().map(Vec::as_slice), &[], u64::MAX)?;
        // The scan lets go of each input's files as it leaves them.
        drop(inputs);
        let mut stamped = Vec::new();
        while let Some(record) = scan.next()? {
            let value = match (purge, record.value) {
                (Some(_), None) => continue,
                (Some(expiry), Some(value)) if expiry.applies() => {
                    let payload = Payload::parse(value)?;
                    if expiry.has_passed(payload.written_ms) {
                        continue;
                    }
                    stamped.clear();
                    let written_ms = expiry.stamp(payload.written_ms);
                    Payload { written_ms, ..payload }.write(&mut stamped);
                    Some(&*stamped)
                }
                (_, value) => value,
            };
            output.stream(record.key, value)?;
            if !output.parts.is_empty() {
                let parts = std::mem::take(&mut output.parts);
                progress.send(Progress::Reached(head_of(record.key), parts))?;
            }
        }
        output.finish_stream()
    }
}

#[test]
fn steady_updates_keep_runs_few_and_writes_and_space_small() {
    let live = Size { bytes: 600_000_000, records: 20_000_000 };
    let change = Size { bytes: 30_000, records: 1000 };
    let rounds = 30_000;
    let mut runs = vec![live];
    let mut written = 0;
    for _ in 0..rounds {
        runs.push(change);
        written += change.bytes;
        while let Some(first) = plan(&runs, 0) {
            let merged = runs.drain(first..).sum();
            runs.push(if first == 0 { live } else { merged });
            written += runs[first].bytes;
        }
        assert!(runs.len() <= 24, "{runs:?}");
        assert!(runs.iter().map(|run| run.bytes).sum::<u64>() <= live.bytes * 3 / 2);
    }
    assert!(written < rounds * change.bytes * 10, "{written}");
}
