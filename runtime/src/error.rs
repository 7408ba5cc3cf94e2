//! What a component says when something goes wrong, and so what the runtime does about it.

use std::fmt;

/// The result of a call into a spout or bolt.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A component's error. `?` turns any standard error into one of kind [`ErrorKind::Retry`].
///
/// For another kind, or for an error that is only `Display`, use `map_err`. This type is no
/// standard error itself, which that conversion rules out, but `?` turns it into a boxed one.
///
/// ```
/// # use storm_runtime::*;
/// fn port(text: &str) -> Result<u16> {
///     // No replay would mend it, so a retry is the wrong kind.
///     text.parse().map_err(Error::reject)
/// }
///
/// assert_eq!(port("http").unwrap_err().kind(), ErrorKind::Reject);
/// ```
#[derive(Clone, PartialEq, Eq, derive_more::Debug)]
#[debug("{:?}: {}", self.kind(), self)]
pub struct Error(Box<(ErrorKind, String)>);

/// What the runtime does about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input comes again, from its spout or from the bolt's own executor. It is rejected only if
    /// it keeps failing while other records succeed.
    Retry,
    /// An outside service is down. The same call is made again with back-off for as long as it
    /// takes, under backpressure, and uses up none of the record's retries. Under `exactly-once`, a
    /// call that had already emitted or changed state is undone by a rollback.
    Outage,
    /// The record is bad. It goes with the cause to the component's `__errors` stream or, with no
    /// subscriber, to the dead letters. The input is acked.
    Reject,
    /// The task cannot go on. Its inputs fail, and a new instance replaces it after a back-off.
    /// A panic counts as this.
    Fatal,
}

impl Error {
    /// See [`ErrorKind::Retry`].
    pub fn retry(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Retry, cause)
    }

    /// See [`ErrorKind::Outage`].
    pub fn outage(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Outage, cause)
    }

    /// See [`ErrorKind::Reject`].
    pub fn reject(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Reject, cause)
    }

    /// See [`ErrorKind::Fatal`].
    pub fn fatal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fatal, cause)
    }

    /// What the runtime does about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    #[cold]
    fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self(Box::new((kind, cause.to_string())))
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for source in std::iter::successors(error.source(), |error| error.source()) {
            let source = source.to_string();
            if !message.ends_with(&source) {
                message = format!("{message}: {source}");
            }
        }
        Self::retry(message)
    }
}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.0.1.into()
    }
}

impl From<Error> for Box<dyn std::error::Error> {
    fn from(error: Error) -> Self {
        error.0.1.into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

/// Runs a component's code, and turns a panic into a fatal error.
#[inline]
pub(crate) fn guarded<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call))
        .unwrap_or_else(|panic| Err(panicked(&*panic)))
}

#[cold]
pub(crate) fn panicked(panic: &(dyn std::any::Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied());
    Error::fatal(format_args!("panicked: {}", text.unwrap_or("no message")))
}
