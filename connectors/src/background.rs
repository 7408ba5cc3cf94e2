//! A thread that makes a task's blocking calls, and shares some state with the task.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The state that a task shares with its thread, and the signal by which the task wakes the thread.
#[derive(Default)]
pub struct Monitor<Shared> {
    pub state: Mutex<Shared>,
    pub changed: Condvar,
}

/// The task's handle on its thread.
pub struct BackgroundThread<Shared> {
    monitor: Arc<Monitor<Shared>>,
    /// Nothing is sent on this channel. It closes when the thread ends.
    ended: mpsc::Receiver<()>,
}

impl<Shared> BackgroundThread<Shared> {
    /// Starts a thread that calls `run`, which holds a clone of `monitor`.
    pub fn spawn(
        name: String,
        monitor: Arc<Monitor<Shared>>,
        run: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        std::thread::Builder::new().name(name).spawn(move || {
            run();
            drop(running);
        })?;
        Ok(Self { monitor, ended })
    }

    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.monitor.state.lock()
    }

    pub fn wake(&self) {
        self.monitor.changed.notify_one();
    }

    /// Wakes a thread that has been told to end, and waits for it. One that is still blocked after
    /// `timeout` is left to end by itself.
    pub fn join(&self, timeout: Duration) {
        self.wake();
        let _ = self.ended.recv_timeout(timeout);
    }
}
