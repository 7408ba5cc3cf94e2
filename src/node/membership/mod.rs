//! Who is in the cluster: how a node enters it, stays in it, leads it and leaves it.

mod beat;
mod enter;
mod lead;
mod leave;
mod rival;

pub use enter::Pledge;
pub use lead::Leadership;
pub use rival::Claims;
