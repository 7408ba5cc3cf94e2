//! The `storm-node` binary.

fn main() {}
