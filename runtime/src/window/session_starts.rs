//! Where the earliest open session of a task starts, in bounded memory. Pure.

use std::collections::BTreeMap;

/// With more different starts than this, neighbours are counted together.
const MAX_STARTS: usize = 1 << 16;

/// How many keys have their first session start at each time.
#[derive(Default)]
pub struct SessionStarts {
    keys: BTreeMap<i64, u64>,
    /// How many of their lowest bits the starts have lost.
    shift: u32,
}

impl SessionStarts {
    pub fn add(&mut self, start: i64) {
        *self.keys.entry(start >> self.shift).or_default() += 1;
        while self.keys.len() > MAX_STARTS {
            self.shift += 1;
            for (start, keys) in std::mem::take(&mut self.keys) {
                *self.keys.entry(start >> 1).or_default() += keys;
            }
        }
    }

    pub fn remove(&mut self, start: i64) {
        let start = start >> self.shift;
        if let Some(keys @ 2..) = self.keys.remove(&start) {
            self.keys.insert(start, keys - 1);
        }
    }

    /// The earliest start, or a time shortly before it.
    pub fn first(&self) -> Option<i64> {
        self.keys.first_key_value().map(|(start, _)| start << self.shift)
    }

    /// Whether so few starts are left that counting them anew would be far more precise.
    pub fn is_too_coarse(&self) -> bool {
        self.shift > 0 && self.keys.len() < MAX_STARTS / 64
    }
}

#[test]
fn many_starts_take_little_room_and_never_make_the_first_too_late() {
    let all = || (-100_000..100_000).map(|step| step * 1000);
    let mut starts = SessionStarts::default();
    all().for_each(|start| starts.add(start));
    assert!(starts.keys.len() <= MAX_STARTS && !starts.is_too_coarse());
    for start in all() {
        assert!((start - 4096..=start).contains(&starts.first().unwrap()));
        starts.remove(start);
    }
    assert!(starts.first().is_none() && starts.is_too_coarse());
}
