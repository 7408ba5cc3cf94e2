//! Lets a hosted executor sleep until either its inbox or its twin's socket has something.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::inbox::Interest;

pub(super) struct Doorbell {
    twin: UnixStream,
    button: UnixStream,
    bell: UnixStream,
}

impl Doorbell {
    pub fn new(twin: UnixStream) -> io::Result<Self> {
        let (button, bell) = UnixStream::pair()?;
        button.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        Ok(Self { twin, button, bell })
    }

    pub fn ring(&self) {
        // If the write would block, the bell is ringing already.
        let _ = (&self.button).write(&[0]);
    }

    /// Sleeps until the bell rings, the twin's socket has what is of `interest`, or for `limit`. It
    /// may return early, so errors need no handling.
    pub fn wait(&self, interest: Interest, limit: Option<Duration>) {
        let mut events = PollFlags::empty();
        events.set(PollFlags::IN, interest.twin_readable);
        events.set(PollFlags::OUT, interest.twin_writable);
        let mut all = [PollFd::new(&self.bell, PollFlags::IN), PollFd::new(&self.twin, events)];
        // A socket that has hung up is reported whatever the events.
        let watched = if events.is_empty() { 1 } else { 2 };
        let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
        let _ = poll(&mut all[..watched], limit.as_ref());
        if !all[0].revents().is_empty() {
            let _ = (&self.bell).read(&mut [0; 64]);
        }
    }
}
