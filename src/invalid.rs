//! The one kind of error that decides the exit status.

/// The user's input is at fault, so the exit status is 2. The text may span lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);
