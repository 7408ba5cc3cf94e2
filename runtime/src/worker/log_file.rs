//! Rotates the file that is this worker's stdout and stderr, and loses no line in doing so.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use storm_topology::protocol::LOG_FILE_BYTES;

use crate::secrets::redirect_log;

const CHECK_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) async fn keep_rotating(path: PathBuf) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        if fs::metadata(&path).is_ok_and(|file| file.len() >= LOG_FILE_BYTES) {
            let path = path.clone();
            let rotated = tokio::task::spawn_blocking(move || redirect_log(shift(&path)?)).await;
            if let Ok(Err(error)) = rotated {
                tracing::warn!("cannot rotate the log: {error}");
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }
}

/// Rotates the log, and returns its new first file.
fn shift(path: &Path) -> io::Result<File> {
    crate::log_rotation::rotate(path)?;
    File::options().create(true).append(true).open(path)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_the_newest_logs_are_kept() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("worker.log");
        fs::write(&path, "0").unwrap();
        for round in 1..=6 {
            write!(shift(&path).unwrap(), "{round}").unwrap();
        }
        let read = |suffix| {
            fs::read_to_string(dir.path().join(format!("worker.log{suffix}"))).unwrap_or_default()
        };
        assert_eq!(["", ".1", ".2", ".3", ".4", ".5"].map(read), ["6", "5", "4", "3", "2", ""]);
    }
}
