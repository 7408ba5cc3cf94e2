//! One progress bar for all the finite input of a process, if stderr is a terminal.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

/// The bar shows only after this long, so a short run has none.
const DELAY: Duration = Duration::from_millis(500);

const TEMPLATE: &str = "{wide_bar} {percent:>3}% of {total_bytes}, {bytes_per_sec}, {eta} left ";

static SHARED: Mutex<Weak<ProgressBar>> = Mutex::new(Weak::new());
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Keeps the bar off a terminal that records are printed to.
pub fn yield_to_stdout() {
    IS_TAKEN.fetch_or(io::stdout().is_terminal(), Relaxed);
}

/// One task's share of the bar, which is cleared when the last share is dropped.
pub struct Progress {
    bar: Arc<ProgressBar>,
    /// How much of the current file has been counted.
    counted: u64,
}

impl Progress {
    pub fn new(bytes: impl FnOnce() -> u64) -> Option<Self> {
        io::stderr().is_terminal().then_some(())?;
        let style = ProgressStyle::with_template(TEMPLATE).ok()?;
        let mut shared = SHARED.lock();
        let bar = shared.upgrade().unwrap_or_else(|| {
            let bar = ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden());
            Arc::new(bar.with_style(style).with_finish(ProgressFinish::AndClear))
        });
        *shared = Arc::downgrade(&bar);
        bar.inc_length(bytes());
        Some(Self { bar, counted: 0 })
    }

    /// Moves the bar to `offset` in the current file.
    pub fn reach(&mut self, offset: u64) {
        if self.bar.is_hidden() && self.bar.elapsed() > DELAY && !IS_TAKEN.load(Relaxed) {
            self.bar.set_draw_target(ProgressDrawTarget::stderr_with_hz(5));
        }
        self.bar.inc(offset.saturating_sub(std::mem::replace(&mut self.counted, offset)));
    }

    pub fn finish_file(&mut self, size: u64) {
        self.reach(size);
        self.counted = 0;
    }
}
