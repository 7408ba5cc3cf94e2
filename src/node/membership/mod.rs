//! Who is in the cluster: how a node enters it, stays in it, leads it and leaves it.

mod beat;
mod enter;
pub mod heal;
mod lead;
mod leave;
mod rival;

pub use enter::{Pledge, is_member};
pub use lead::Leadership;
pub use rival::Claims;
