//! What becomes of a call that fails, and of the record that it failed on. All of it is pure.
//!
//! `policy` decides what an error leads to. `evidence` tells a bad record from an outage, by whether
//! other records succeed. `retry_queue` schedules the inputs that a bolt tries again by itself, and
//! `resequencer` keeps later output from overtaking them.

pub(crate) mod evidence;
pub(crate) mod policy;
pub(crate) mod resequencer;
pub(crate) mod retry_queue;
