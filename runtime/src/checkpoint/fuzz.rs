//! A fuzz target: any manifest, index and chunks, with sound checksums, loaded as a worker does.

use std::fs;
use std::path::Path;

use storm_topology::checkpoint::{Checkpoint, MANIFEST_VERSION, Manifest, Piece, Reply, Request};
use storm_topology::layout::Layout;
use storm_topology::state::TIMERS;

use super::file::{FileReader, FileWriter};
use super::load::load;
use super::{Answer, BoxFuture, Store, StoreStatus, expect_ready};
use crate::Value;
use crate::engine::plan::{Plan, Site};
use crate::fuzz::{join, samples, split, topology};
use crate::state::task::RECORDS;
use crate::value::encoding;

const STATES: [[&str; 2]; 3] = [["bolt", "last"], ["bolt", TIMERS], ["spout", RECORDS]];

/// The parts of `data` are a manifest, a chunk for each of [`STATES`], and perhaps an index to put
/// in place of the true one. Returns 1 if the checkpoint loads.
pub fn run(data: &[u8]) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let manifest = folder.path().join("manifest");
    let file = folder.path().join("file");
    let mut parts = split(data);
    fs::write(&file, data).unwrap();
    let _ = FileReader::open(&file).and_then(|stored| stored.index());

    fs::write(&manifest, parts.next().unwrap_or_default()).unwrap();
    let mut draft = FileWriter::new(folder.path()).unwrap();
    for (name, chunk) in STATES.into_iter().zip(&mut parts) {
        draft.add(name, 0, chunk).unwrap();
    }
    let finished = match parts.next() {
        Some(index) => draft.finish_with(index),
        None => draft.finish(),
    };
    finished.unwrap().persist(&file).unwrap();

    let (plan, code) = plan();
    let checkpoint = Checkpoint { number: 1, manifest: "manifest".into() };
    expect_ready(load(&plan, &code, Some(&checkpoint), &TwoFiles(folder.path()))).is_ok().into()
}

/// A folder with a `manifest`, and one `file` that stands for every other.
pub(crate) struct TwoFiles<'a>(pub &'a Path);

impl Store for TwoFiles<'_> {
    fn request(&self, request: Request) -> BoxFuture<'_, Answer> {
        let is_manifest = matches!(request, Request::Fetch { file } if file == "manifest");
        let path = self.0.join(if is_manifest { "manifest" } else { "file" });
        Box::pin(std::future::ready(Ok(Reply::Fetched { path })))
    }

    fn status(&self) -> StoreStatus {
        StoreStatus::default()
    }

    fn staging_dir(&self) -> &Path {
        self.0
    }
}

fn plan() -> (Plan, crate::engine::executor::ComponentFactories) {
    let topology = topology();
    let spec = topology.unchecked_spec().unwrap();
    let plan = Plan::new(Site::default(), &spec, &Layout::new(&spec), None).unwrap();
    (plan, topology.code_for(&spec).unwrap())
}

/// A checkpoint with every type of value, without and with its index spelled out, and in format 1.
pub fn seeds() -> Vec<Vec<u8>> {
    let piece = |[component, state]: [&str; 2]| Piece {
        component: component.into(),
        state: state.into(),
        groups: (0, 0),
        file: "file".into(),
        written: 1,
    };
    let pieces = STATES.map(piece).into();
    let manifest = Manifest {
        version: MANIFEST_VERSION,
        number: 1,
        shape: plan().0.shape,
        pieces,
        dead_letters: Default::default(),
    };
    let first_format = Manifest { version: 1, ..manifest.clone() }.encode();
    let mut values = Vec::new();
    let mut timers = vec![0; 9];
    let mut record = Vec::new();
    for (key, value) in (b'a'..).zip(samples()) {
        encoding::store_bytes(&[key], &mut values);
        encoding::store(&value, &mut values).unwrap();
    }
    encoding::store_bytes(b"a", &mut timers);
    let entries = Value::Map([("next".into(), Value::Int(1))].into());
    for value in [Value::Null, Value::Null, false.into(), entries] {
        encoding::store(&value, &mut record).unwrap();
    }
    let mut parts = vec![manifest.encode(), values, timers, record];
    let mut draft = FileWriter::new(&std::env::temp_dir()).unwrap();
    for (name, chunk) in STATES.into_iter().zip(&parts[1..]) {
        draft.add(name, 0, chunk).unwrap();
    }
    let index = FileReader::open(draft.finish().unwrap().path()).unwrap().index().unwrap();
    let without_index = join(&parts);
    parts.push(postcard::to_stdvec(&index).unwrap());
    let with_index = join(&parts);
    parts[0] = first_format;
    vec![without_index, with_index, join(&parts)]
}

#[test]
fn every_seed_loads() {
    seeds().iter().for_each(|seed| assert_eq!(run(seed), 1));
}
