//! What an operator can see of a running executor beyond its counters: its use of the cores, its
//! hottest keys, samples of its tuples, and one key's state.
//!
//! None of it adds work for each tuple. Keys ride on the latency samples, and taps act between
//! batches and on the few tuples that they take.

pub(crate) mod cpu;
mod excerpt;
pub(crate) mod hot_keys;
pub(crate) mod inspection;
pub(crate) mod monitor;
pub(crate) mod sampler;
pub(crate) mod taps;
#[cfg(test)]
mod tests;
