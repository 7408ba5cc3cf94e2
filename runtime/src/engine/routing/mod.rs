//! Which tasks an emitted tuple goes to, from the call of `emit` to the batch that holds it.

pub(crate) mod combiner;
mod java_hash;
pub(crate) mod out_stream;
pub(crate) mod outbox;
pub(crate) mod route;
