//! Writes dead letters where a checkpoint can list them, and reads them back for a request.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use storm_topology::dead_letter::{Action, DeadLetters, LetterFile};

use super::{CheckpointError, Store, fetch, keep_bytes};
use crate::dead_letters::letter::{self, Replayed};
use crate::engine::plan::Plan;

/// The files at the end of the list that are smaller than this are joined once there are so many.
const SMALL_FILE_BYTES: u64 = 2 << 20;
const MAX_SMALL_FILES: usize = 16;

/// Has the store keep some lines, unless there are none.
pub(crate) async fn store(
    lines: &str,
    store: &dyn Store,
) -> Result<Option<LetterFile>, CheckpointError> {
    if lines.is_empty() {
        return Ok(None);
    }
    let letters = lines.lines().count() as u64;
    let file = keep_bytes(store, lines.as_bytes()).await?;
    Ok(Some(LetterFile { file, letters, bytes: lines.len() as u64 }))
}

/// Joins the small files at the end of the list, if there are too many.
pub(crate) async fn compact(
    list: &mut DeadLetters,
    store: &dyn Store,
) -> Result<(), CheckpointError> {
    let small = list.files.iter().rev().take_while(|file| file.bytes < SMALL_FILE_BYTES).count();
    if small <= MAX_SMALL_FILES {
        return Ok(());
    }
    let first = list.files.len() - small;
    let mut lines = String::new();
    for letters in &list.files[first..] {
        // A file that cannot be read stays in the checkpoint, whose store must find it a sound copy.
        let Ok(read) = read(letters, store).await else { return Ok(()) };
        lines += &read;
    }
    let joined = self::store(&lines, store).await?;
    list.files.splice(first.., joined);
    Ok(())
}

async fn read(letters: &LetterFile, store: &dyn Store) -> Result<String, CheckpointError> {
    let unreadable =
        |error| CheckpointError::Halted(format!("cannot read file {}: {error}", letters.file));
    fs::read_to_string(fetch(store, &letters.file).await?).map_err(unreadable)
}

/// Puts lines after the first `committed` bytes of a local run's file, and returns its new length.
/// What came after those bytes was of a checkpoint that failed.
pub(crate) fn write_local(
    path: &Path,
    committed: u64,
    lines: &str,
) -> Result<u64, CheckpointError> {
    let write = || {
        if lines.is_empty() && !path.exists() {
            return Ok(0);
        }
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let length = file.metadata()?.len();
        let start = length.min(committed);
        if start < length || !lines.is_empty() {
            file.set_len(start)?;
            file.write_all_at(lines.as_bytes(), start)?;
            file.sync_all()?;
        }
        Ok(start + lines.len() as u64)
    };
    write().map_err(|error: io::Error| {
        CheckpointError::Halted(format!("cannot write dead letters to {}: {error}", path.display()))
    })
}

/// What a request makes of a checkpoint's letters.
#[derive(Default)]
pub(crate) struct Served {
    /// By the index of their component. It is `None` if there was no request to carry out.
    pub replayed: Option<BTreeMap<usize, Vec<Replayed>>>,
    /// The lines that no component can be fed.
    pub left: Vec<String>,
}

/// Carries out the topology's request, unless the checkpoint has had it. That empties the list.
pub(crate) async fn serve_request(
    plan: &Plan,
    list: &mut DeadLetters,
    store: &dyn Store,
) -> Result<Served, CheckpointError> {
    let mut served = Served::default();
    let request = plan.dead_letter_request.as_ref();
    let Some(request) = request.filter(|it| list.request_id.as_ref() != Some(&it.id)) else {
        return Ok(served);
    };
    list.request_id = Some(request.id.clone());
    let files = std::mem::take(&mut list.files);
    let replayed = served.replayed.insert(BTreeMap::new());
    for letters in files.iter().filter(|_| request.action == Action::Replay) {
        for line in read(letters, store).await?.lines() {
            match letter::for_replay(plan, line) {
                Some((component, it)) => replayed.entry(component).or_default().push(it),
                None if plan.worker == 0 => served.left.push(line.into()),
                None => {}
            }
        }
    }
    Ok(served)
}
