//! Framed TCP among a topology's workers: one connection for each pair.
//!
//! A reader never waits for an executor, since credit bounds what can arrive. So one slow bolt
//! stalls neither the connection nor any other path.

pub(crate) mod bulletins;
pub(crate) mod cover;
pub(crate) mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod handshake;
pub(crate) mod link;
pub(crate) mod mesh;
pub(crate) mod owner;
mod session;

use tokio::io::{AsyncRead, AsyncWrite};

/// A connection to another worker, whatever wraps its socket.
trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

#[cfg(test)]
mod tests;
