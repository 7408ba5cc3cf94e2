//! Keeps a shortcut that the input seldom allows from costing more than it saves.

/// A shortcut rests once it has failed this much more often than it has served.
const PATIENCE: i32 = 32;

/// How many chances it then passes up.
const REST: u32 = 1024;

#[derive(Debug, Default)]
pub struct Shortcut {
    score: i32,
    resting: u32,
}

impl Shortcut {
    /// Whether to try it this time.
    #[inline]
    pub fn is_worth_trying(&mut self) -> bool {
        self.resting = self.resting.saturating_sub(1);
        self.resting == 0
    }

    #[inline]
    pub fn record(&mut self, has_served: bool) {
        self.score = (self.score + if has_served { 1 } else { -1 }).min(PATIENCE);
        if self.score <= -PATIENCE {
            *self = Self { score: 0, resting: REST };
        }
    }
}

#[cfg(test)]
impl Shortcut {
    pub fn never() -> Self {
        Self { score: 0, resting: u32::MAX }
    }
}
