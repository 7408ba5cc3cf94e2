//! How batches get from one executor to another, under the credit that the receiver grants.

pub(crate) mod batch;
pub(crate) mod bulletins;
pub(crate) mod channels;
pub(crate) mod credit;
mod doorbell;
mod feedback;
pub(crate) mod inbox;
pub(crate) mod intake;
pub(crate) mod loop_end;
pub(crate) mod payload;
pub(crate) mod peers;
pub(crate) mod positions;
pub(crate) mod senders;
