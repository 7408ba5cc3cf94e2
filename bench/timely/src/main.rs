//! The comparison's word count in timely dataflow, with words as `String`s.
//!
//! Each worker thread splits its own share of the lines, so only words are exchanged.

// These two modules serve every workload, and this program has only one.
#[allow(dead_code)]
#[path = "../../src/bin/compare/protocol.rs"]
mod protocol;
#[allow(dead_code)]
#[path = "../../src/bin/compare/programs/tally.rs"]
mod tally;

use std::cell::RefCell;
use std::error::Error;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;

use self::protocol::Job;
use self::tally::{Control, Tally};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LINES_PER_EPOCH: usize = 256;
/// timely has no backpressure, so a source keeps within this many epochs of the counters.
const EPOCHS_AHEAD: u64 = 8;
const MAX_SPARES: usize = 32_000;

fn main() -> Result<(), Box<dyn Error>> {
    let job: Job = serde_json::from_str(&std::env::args().nth(1).ok_or("give the job as JSON")?)?;
    tally::report_to(&job.dir);
    let lines: Vec<&str> = std::fs::read_to_string(&job.input)?.leak().lines().collect();
    let config = timely::Config::process(job.parallelism as usize);
    for outcome in timely::execute(config, move |worker| work(worker, &lines))?.join() {
        outcome?;
    }
    tally::publish();
    Ok(())
}

fn work(worker: &mut Worker, lines: &[&str]) {
    let index = worker.index();
    let peers = worker.peers();
    let tally = Tally::of_source(index as u64, peers as u64, false);
    let mut input = InputHandle::<u64, CapacityContainerBuilder<Vec<String>>>::new();
    let probe = ProbeHandle::new();
    // Freeing a word on another thread than the one that made it is slow, so each `String` is used
    // again.
    let spares = Rc::new(RefCell::new(Vec::<String>::new()));
    worker.dataflow(|scope| {
        let by_word = Exchange::new(|word: &String| FixedState::default().hash_one(word));
        let mut counts = HashMap::<String, u64>::default();
        let spares = spares.clone();
        input
            .to_stream(scope)
            .unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(by_word, "count", |_, _| {
                move |input, _| {
                    input.for_each(|_, words: &mut Vec<String>| {
                        for word in &*words {
                            let count = match counts.get_mut(word) {
                                Some(count) => count,
                                None => counts.entry(word.clone()).or_default(),
                            };
                            *count += 1;
                            tally.checksum.add(word.len() as u64 * *count);
                            tally.done.add(1);
                        }
                        let mut spares = spares.borrow_mut();
                        if spares.len() < MAX_SPARES {
                            spares.append(words);
                        }
                    });
                }
            })
            .probe_with(&probe);
    });
    let mut line = index;
    while tally::control() != Control::Stop {
        let is_ahead = probe.less_than(&input.time().saturating_sub(EPOCHS_AHEAD));
        if is_ahead || tally::control() == Control::Pause {
            worker.step_or_park(Some(Duration::from_millis(20)));
            continue;
        }
        for _ in 0..LINES_PER_EPOCH {
            for word in lines[line].split_ascii_whitespace() {
                let mut owned = spares.borrow_mut().pop().unwrap_or_default();
                word.clone_into(&mut owned);
                input.send(owned);
            }
            line += peers;
            if line >= lines.len() {
                line -= lines.len();
            }
        }
        tally.emitted.add(LINES_PER_EPOCH as u64);
        input.advance_to(input.time() + 1);
        worker.step();
    }
}
