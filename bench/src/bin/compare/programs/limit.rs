//! Word count with no framework: each thread splits and counts its own share of the lines, and
//! their counts meet only at the end.

use std::time::Duration;

use anyhow::Result;

use super::tally::{self, Control, Tally};
use super::{Counts, word_checksum};
use crate::protocol::Job;

pub fn main(job: &Job) -> Result<()> {
    tally::report_to(&job.dir);
    let text = std::fs::read_to_string(&job.input)?;
    let lines: Vec<_> = text.lines().collect();
    let threads = job.parallelism as usize;
    let mut totals = Counts::default();
    std::thread::scope(|scope| {
        let lines = &lines;
        let start = |index| scope.spawn(move || count(lines, index, threads));
        for thread in (0..threads).map(start).collect::<Vec<_>>() {
            let counts = thread.join().expect("counting does not panic");
            counts.0.iter().for_each(|(word, count)| _ = totals.add(word, *count));
        }
    });
    let tally = Tally::of_stage();
    for (word, count) in totals.0 {
        tally.checksum.add(word_checksum(word.len(), count, count));
    }
    tally::publish();
    Ok(())
}

fn count(lines: &[&str], index: usize, threads: usize) -> Counts {
    let tally = Tally::of_source(index as u64, threads as u64, false);
    let mut counts = Counts::default();
    let mut line = index;
    loop {
        match tally::control() {
            Control::Stop => return counts,
            Control::Pause => std::thread::sleep(Duration::from_millis(20)),
            Control::Run => {
                let words = lines[line].split_ascii_whitespace();
                tally.done.add(words.map(|word| counts.add(word, 1)).fold(0, |sum, _| sum + 1));
                tally.emitted.add(1);
                line += threads;
                if line >= lines.len() {
                    line -= lines.len();
                }
            }
        }
    }
}
