//! Framed TCP among a topology's workers: one connection for each pair.
//!
//! A reader never waits for an executor, since credit bounds what can arrive. So one slow bolt
//! stalls neither the connection nor any other path.
//!
//! This module builds on `engine` and `checkpoint`, and knows nothing of `worker`.

pub(crate) mod endpoint;
pub(crate) mod frame;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod handshake;
pub(crate) mod link;
pub(crate) mod link_security;
pub(crate) mod mesh;
pub(crate) mod owner;
pub(crate) mod session;

use tokio::io::{AsyncRead, AsyncWrite};

/// A connection to another worker, whatever wraps its socket.
trait Wire: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Wire for T {}

#[cfg(test)]
mod tests;
