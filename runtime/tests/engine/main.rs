//! The runtime as a topology's author meets it: under the test harness, and on real threads.

mod acking;
mod adapters;
mod backpressure;
mod errors;
mod groupings;
mod lifecycle;
mod parts;
