//! What a few changes to a large state cost each node's disk.

use anyhow::{Result, ensure};
use clap::Args;

use crate::events::SECOND;
use crate::job::Job;
use crate::rates::SMALL_KEY_BYTES;
use crate::{Setup, ours};

const NODES: usize = 3;

#[derive(Args)]
pub struct Writes {
    #[arg(long, value_delimiter = ',', default_value = "2000000,20000000")]
    keys: Vec<u64>,
    /// The changes a second
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    rate: u64,
    /// The seconds between the first pass over the keys and the measurement
    #[arg(long, default_value_t = 10)]
    settle: i64,
    /// How long writes are counted
    #[arg(long, default_value_t = 40)]
    seconds: i64,
}

impl Writes {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        println!("| Keys | Node | Bytes written a change | Disk held | Times the live state |");
        println!("|---|---|---|---|---|");
        self.keys.iter().try_for_each(|&keys| self.measure(setup, keys))
    }

    fn measure(&self, setup: &Setup, keys: u64) -> Result<()> {
        let job = Job { rate: Some(self.rate), lap: self.rate, ..setup.job("writes", keys) };
        let mut run = ours::Run::start(&setup.binaries, NODES, &job)?;
        let written = |run: &ours::Run| -> Result<Vec<u64>> {
            (0..NODES).map(|node| run.written_bytes(node)).collect()
        };
        let filled = run.events.filled()?;
        let first = run.events.lap_after(filled.at + self.settle * SECOND)?;
        let before = written(&run)?;
        let last = run.events.lap_after(first.at + self.seconds * SECOND)?;
        let after = written(&run)?;
        ensure!(after > before, "no write was counted: point TMPDIR at a disk");
        run.events.ensure_undisturbed()?;
        run.events.verify()?;
        for node in 0..NODES {
            let held = run.held_bytes(node)? as f64;
            println!(
                "| {keys} | {node} | {} | {:.0} MB | {:.2} |",
                (after[node] - before[node]) / (last.end - first.end),
                held / 1e6,
                held / (keys * SMALL_KEY_BYTES) as f64,
            );
        }
        Ok(())
    }
}
