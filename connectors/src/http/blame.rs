//! Decides when a request that keeps failing is no longer taken for an outage.
//!
//! A server gives the same 500, or the same silence, whether it is broken or one record breaks it.
//! Such a request is repeated in place, which keeps the order of requests. It is handed back as a
//! plain failure once newer requests succeed while it does not, or once it has held them up for
//! long. The engine then tries it along with later records, and gives up only while they succeed.

use std::time::{Duration, Instant};

/// After this many failures in a row while newer requests succeed, the record is suspect.
const STRIKES: u32 = 3;
/// The most failing requests that are remembered. It is above the greatest `concurrency`.
const MAX_FAILING: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Outage,
    Suspect,
}

/// The recent failures of a task's requests. Tries are numbered in the order that they begin, and a
/// request is known by a hash of its record.
#[derive(Debug, Default)]
pub struct Blame {
    tries: u64,
    newest_success: u64,
    /// The newest try that was the first failure of its request.
    newest_failure: u64,
    failing: foldhash::HashMap<u64, Failing>,
}

#[derive(Debug)]
struct Failing {
    since: Instant,
    strikes: u32,
}

impl Blame {
    pub fn begin(&mut self) -> u64 {
        self.tries += 1;
        self.tries
    }

    pub fn succeeded(&mut self, number: u64, request: impl FnOnce() -> u64) {
        self.newest_success = self.newest_success.max(number);
        if !self.failing.is_empty() {
            self.failing.remove(&request());
        }
    }

    /// Notes a failed try. `patience` is how long the request may hold others up with no sign that
    /// they would succeed.
    pub fn failed(
        &mut self,
        number: u64,
        request: u64,
        patience: Duration,
        now: Instant,
    ) -> Verdict {
        if self.failing.len() >= MAX_FAILING {
            self.failing.clear();
        }
        let failing = self.failing.entry(request).or_insert_with(|| {
            self.newest_failure = self.newest_failure.max(number);
            Failing { since: now, strikes: 0 }
        });
        let others_succeed = self.newest_success > self.newest_failure;
        failing.strikes = if others_succeed { failing.strikes + 1 } else { 0 };
        match failing.strikes >= STRIKES || now - failing.since >= patience {
            true => Verdict::Suspect,
            false => Verdict::Outage,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn a_request_is_suspect_only_if_newer_ones_succeed_or_patience_ends() {
        let mut blame = Blame::default();
        let start = Instant::now();
        let fail = |blame: &mut Blame, request, seconds| {
            let number = blame.begin();
            let now = start + Duration::from_secs(seconds);
            blame.failed(number, request, Duration::from_secs(10), now)
        };
        let older = blame.begin();
        assert_eq!(fail(&mut blame, 1, 0), Outage);
        blame.succeeded(older, || 0);
        assert_eq!([(); 5].map(|()| fail(&mut blame, 1, 9)), [Outage; 5]);
        assert_eq!(fail(&mut blame, 1, 10), Suspect);

        assert_eq!(fail(&mut blame, 2, 10), Outage);
        let newer = blame.begin();
        blame.succeeded(newer, || 3);
        assert_eq!([(); 3].map(|()| fail(&mut blame, 2, 10)), [Outage, Outage, Suspect]);
    }
}
