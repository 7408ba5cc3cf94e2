//! The bolts that keep nothing: what they emit follows from one tuple alone.

pub mod explode;
#[cfg(feature = "cel")]
pub mod filter;
#[cfg(feature = "cel")]
pub mod map;
pub mod parse;
pub mod split;
