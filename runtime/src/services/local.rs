//! The services of a run with no node. Trident's state is in memory, and in a file if the run has a
//! data folder. No client can reach such a run, so its DRPC spouts get no requests.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_topology::service::{DRPC_FETCH_WAIT_MS, DrpcRequest, Reply, Request, TridentRequest};
use storm_topology::trident::{Entries, check_name};
use storm_topology::versioned;
use xxhash_rust::xxh3::xxh3_128;

use super::Services;
use crate::durable;

const VERSION: u32 = 1;

pub(crate) struct LocalServices {
    /// The folder of the files, which every topology that is run with one data folder shares.
    folder: Option<PathBuf>,
    /// The state of each transaction id that this run has used.
    spouts: Mutex<BTreeMap<String, Spout>>,
}

struct Spout {
    stored: Stored,
    /// The state's file, and the lock that keeps other runs from it.
    file: Option<(PathBuf, File)>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    id: String,
    entries: Entries,
}

impl Services for LocalServices {
    fn answer(&self, request: Request, _: &dyn Fn() -> bool) -> Result<Reply, String> {
        match request {
            Request::Trident { id, request } => self.trident(&id, request),
            Request::Drpc { request: DrpcRequest::Fetch { .. } } => {
                std::thread::sleep(Duration::from_millis(DRPC_FETCH_WAIT_MS));
                Ok(Reply::Fetched { request: None })
            }
            Request::Drpc { .. } => Err("DRPC needs a node; use `storm-node local`".into()),
        }
    }
}

impl LocalServices {
    pub fn new(data_dir: Option<&Path>) -> Self {
        Self { folder: data_dir.map(|it| it.join("trident")), spouts: Mutex::default() }
    }

    fn trident(&self, id: &str, request: TridentRequest) -> Result<Reply, String> {
        let failed = |error| format!("cannot keep the state of the Trident spout `{id}`: {error}");
        let mut spouts = self.spouts.lock();
        let mut spout = match spouts.remove(id) {
            Some(spout) => spout,
            None => {
                check_name("spout id", id)?;
                Spout::open(self.folder.as_deref(), id).map_err(failed)?
            }
        };
        let entries = &spout.stored.entries;
        let reply = match request {
            TridentRequest::Get { path } => {
                Ok(Reply::Data { data: entries.get(&path).map(String::from) })
            }
            TridentRequest::List { path } => Ok(Reply::Children { names: entries.children(&path) }),
            TridentRequest::Write { changes, .. } => entries.after(id, changes).and_then(|after| {
                spout.stored.entries = after;
                spout.save().map(|()| Reply::Done).map_err(failed)
            }),
            TridentRequest::NextSequence => Ok(Reply::Sequence { next: 0 }),
        };
        spouts.insert(id.into(), spout);
        reply
    }
}

impl Spout {
    fn open(folder: Option<&Path>, id: &str) -> io::Result<Self> {
        let empty = Stored { version: VERSION, id: id.into(), entries: Entries::default() };
        let Some(folder) = folder else { return Ok(Self { stored: empty, file: None }) };
        fs::create_dir_all(folder)?;
        let path = folder.join(format!("{:032x}.json", xxh3_128(id.as_bytes())));
        let lock = File::create(path.with_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            fs::TryLockError::WouldBlock => io::Error::other("another run is using it"),
            fs::TryLockError::Error(error) => error,
        })?;
        let stored = match fs::read(&path) {
            Ok(bytes) => versioned::decode(&bytes, VERSION)
                .map_err(|why| io::Error::other(format!("{} {why}", path.display())))?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => empty,
            Err(error) => return Err(error),
        };
        Ok(Self { stored, file: Some((path, lock)) })
    }

    fn save(&self) -> io::Result<()> {
        let Some((path, _)) = &self.file else { return Ok(()) };
        let draft = path.with_extension("new");
        File::create(&draft)?.write_all(&serde_json::to_vec(&self.stored)?)?;
        durable::persist(tempfile::TempPath::try_from_path(draft)?, path, durable::sync)
    }
}

#[cfg(test)]
mod tests {
    use storm_topology::trident::Change;

    use super::*;

    #[test]
    fn a_data_folder_keeps_the_state_for_the_next_run_and_from_a_concurrent_one() {
        let folder = tempfile::tempdir().unwrap();
        let run = || LocalServices::new(Some(folder.path()));
        let get = |run: &LocalServices| run.trident("s", TridentRequest::Get { path: "p".into() });
        let first = run();
        let changes = vec![Change { path: "p".into(), data: Some("7".into()) }];
        first.trident("s", TridentRequest::Write { sequence: 0, changes }).unwrap();
        assert!(get(&run()).unwrap_err().contains("another run"));
        // A child that another test is starting may hold a copy of the lock's file.
        first.spouts.lock()["s"].file.as_ref().unwrap().1.unlock().unwrap();
        assert_eq!(get(&run()), Ok(Reply::Data { data: Some("7".into()) }));
        assert_eq!(get(&LocalServices::new(None)), Ok(Reply::Data { data: None }));
    }
}
