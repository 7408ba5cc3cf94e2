//! The runtime as a topology's author meets it: under the test harness, and on real threads.

mod acking;
mod adapters;
mod backpressure;
mod chains;
mod checkpoints;
mod cycles;
mod errors;
mod event_time;
mod failures;
mod groupings;
mod layers;
mod lifecycle;
mod parts;
mod state;
mod stateful_fixtures;
