//! What storage asks of the machine that it runs on, apart from reading and writing files.

use std::io;
use std::path::Path;

use futures_util::future::BoxFuture;
use storm_runtime::internal::durable;
use tokio::sync::oneshot;

pub trait Host: Send + Sync {
    /// The size up to which a checkpoint file goes through the journal, and travels with a request.
    fn small_file_bytes(&self) -> u64 {
        64 << 10
    }

    /// Puts a file's content on disk, or the names in a folder. Blocks.
    fn sync(&self, path: &Path) -> io::Result<()>;

    /// Fails with `StorageFull` unless `folder` has room for `bytes` more.
    fn check_room(&self, folder: &Path, bytes: u64) -> io::Result<()>;

    /// Runs work that waits for the disk.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Runs a task until it ends or the node does.
    fn spawn(&self, task: BoxFuture<'static, ()>);
}

impl dyn Host {
    /// Runs work that waits for the disk, and gives its result. It fails by itself only if the work
    /// panics, or the node is stopping.
    pub async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (send, result) = oneshot::channel();
        self.spawn_blocking(Box::new(move || drop(send.send(work()))));
        result.await.map_err(|_| io::Error::other("work on the disk was cut short"))
    }
}

pub struct RealHost;

impl Host for RealHost {
    fn sync(&self, path: &Path) -> io::Result<()> {
        durable::sync(path)
    }

    fn check_room(&self, folder: &Path, bytes: u64) -> io::Result<()> {
        crate::node::folder::check_room(folder, bytes)
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}
