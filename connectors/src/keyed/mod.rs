//! The bolts that keep managed state by key, which so survives a restart and follows a rescale.

pub mod aggregate;
#[cfg(feature = "cel")]
pub mod alert;
pub mod count;
pub mod dedupe;
mod formulas;
pub mod join;
mod values;
pub mod window;

use storm_runtime::window::Late;

/// The named streams of a kind that may go by event time.
fn late_stream(is_timed: bool) -> Vec<(&'static str, Vec<String>)> {
    Vec::from_iter(is_timed.then(|| (Late::STREAM, Late::FIELDS.map(String::from).into())))
}

/// Whether a formula is one such as `first(x)` or `last10(x)`, which may go by the order of arrival.
fn picks_by_order(aggregates: &std::collections::BTreeMap<String, String>) -> bool {
    let mut formulas = aggregates.values().map(|formula| formula.trim().to_ascii_lowercase());
    formulas.any(|formula| formula.starts_with("first") || formula.starts_with("last"))
}
