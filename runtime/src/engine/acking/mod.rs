//! XOR acking: what bolts report about the tuples of a tree, and how its spout learns the outcome.

pub(crate) mod acks;
pub(crate) mod ledger;
pub(crate) mod timeout_extension;
pub(crate) mod trees;
pub(crate) mod unsettled;
