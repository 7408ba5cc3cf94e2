//! The one spelling of each option that decides which window a tuple is in. Checkpoints store these
//! texts and compare them, so they must not change.

use std::time::Duration;

use super::Windows;
use super::shape::{Basis, Shape};

/// The value of an option that is not given.
pub const NONE: &str = "none";

/// Spells a span in the largest unit that divides it, so that `60m` is `1h`.
pub fn spell_span(span: Duration) -> String {
    const UNITS: [(u128, &str); 5] = [
        (86_400_000_000, "d"),
        (3_600_000_000, "h"),
        (60_000_000, "m"),
        (1_000_000, "s"),
        (1_000, "ms"),
    ];
    let micros = span.as_micros();
    let unit = UNITS.into_iter().find(|(length, _)| micros.is_multiple_of(*length));
    let (length, name) = unit.unwrap_or((1, "us"));
    format!("{}{name}", micros / length)
}

impl Windows {
    /// The options under which stored panes are right, by their names in a topology file.
    pub(super) fn defining_options(&self) -> [(&'static str, String); 7] {
        let Shape { basis, size, slide, .. } = self.shape;
        let span = |micros: i64| spell_span(Duration::from_micros(micros.unsigned_abs()));
        let counts = basis == Basis::Count;
        let is_fixed = !counts && !self.is_session;
        let options = [
            ("size", is_fixed.then(|| span(size))),
            ("slide", (is_fixed && slide != size).then(|| span(slide))),
            ("gap", self.is_session.then(|| span(size))),
            ("count", counts.then(|| size.to_string())),
            ("slide_count", (counts && slide != size).then(|| slide.to_string())),
            ("time", self.time.clone()),
            ("timezone", self.timezone.clone().filter(|name| !super::shape::names_utc(name))),
        ];
        options.map(|(name, value)| (name, value.unwrap_or_else(|| NONE.into())))
    }
}
