//! Measures storm-node beside other engines. `bench/README.md` has the protocol that they follow.

#![allow(dead_code)]

mod engines;
mod protocol;

fn main() {}
