//! A fuzz target: any manifest and segments, with sound checksums, loaded and used as a worker does.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use storm_topology::checkpoint::{
    Checkpoint, Layout, MANIFEST_VERSION, Manifest, Piece, RECORDS, Reply, Request, SegmentUse,
};
use storm_topology::state::TIMERS;
use xxhash_rust::xxh3::xxh3_64;

use super::files::StateFiles;
use super::load::{self, Loaded, load};
use super::{Answer, BoxFuture, CheckpointError, Store, StoreStatus, expect_ready, v1};
use crate::engine::executor::ComponentFactories;
use crate::engine::plan::{Plan, Site};
use crate::fuzz::{join, samples, split, topology};
use crate::state::sorted::FILE_HEADER;
use crate::state::sorted::format::{put_varint, seal_frame};
use crate::state::timers::Domain;
use crate::value::encoding;
use crate::{Key, Timestamp, Value};

const STATES: [[&str; 2]; 3] = [["bolt", "last"], ["bolt", TIMERS], ["spout", RECORDS]];

/// The parts of `data` are a manifest and, for each of [`STATES`], a block, a filter and an index. In
/// format 1 the block is a chunk. Returns 1 if the checkpoint loads, and its state can be used.
pub fn run(data: &[u8]) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let mut parts = split(data);
    let manifest = parts.next().unwrap_or_default();
    fs::write(folder.path().join("manifest"), manifest).unwrap();
    let is_v1 = Manifest::decode(manifest).is_ok_and(|manifest| manifest.version == 1);
    for (at, state) in STATES.into_iter().enumerate() {
        let frames = [(); 3].map(|()| parts.next().unwrap_or_default());
        let file = if is_v1 { file_v1(state, frames) } else { file_v2(frames) };
        fs::write(folder.path().join(at.to_string()), file).unwrap();
    }
    let (plan, code) = plan();
    let checkpoint = Checkpoint { number: 1, manifest: "manifest".into() };
    let loaded = load_from(&plan, &code, folder.path().into(), Some(&checkpoint));
    loaded.is_ok_and(|loaded| use_state(loaded).is_ok()).into()
}

/// Reads a key, fires the timers, and flushes, which also merges.
fn use_state(loaded: Loaded) -> crate::Result<()> {
    let now = Timestamp::default();
    let key = Key { group: 0, bytes: b"a"[..].into() };
    for mut task in loaded.resumes.into_values().flat_map(|resume| resume.tasks) {
        task.stored_key(key.located(), now)?;
        while task.pop_timer(Domain::Event, Timestamp::LAST, now)?.is_some() {}
        task.snapshot(now).map_err(crate::Error::fatal)?;
    }
    Ok(())
}

fn file_v2([block, filter, index]: [&[u8]; 3]) -> Vec<u8> {
    let mut file = FILE_HEADER.to_vec();
    for frame in [block, filter, index] {
        let start = file.len();
        file.extend(frame);
        seal_frame(&mut file, start);
    }
    file.extend((index.len() as u32 + 8).to_le_bytes());
    file
}

/// An index that is empty stands for the true one.
fn file_v1([component, state]: [&str; 2], [chunk, _, index]: [&[u8]; 3]) -> Vec<u8> {
    let place = v1::Chunk { offset: 8, len: chunk.len() as u64, checksum: xxh3_64(chunk) };
    let true_index = v1::Index::from([((component.into(), state.into()), [(0, place)].into())]);
    let true_index = postcard::to_stdvec(&true_index).unwrap();
    let index = if index.is_empty() { &true_index } else { index };
    let footer = [index.len() as u64, xxh3_64(index)].map(u64::to_le_bytes);
    [v1::HEADER, chunk, index, footer.as_flattened()].concat()
}

/// Loads from a folder that has a `manifest`, and files named by digits.
pub(crate) fn load_from(
    plan: &Plan,
    code: &ComponentFactories,
    folder: PathBuf,
    checkpoint: Option<&Checkpoint>,
) -> Result<Loaded, CheckpointError> {
    let store: Arc<dyn Store> = Arc::new(PlainFiles(folder));
    let files = StateFiles::new(plan, &store);
    let site = load::Site { plan, store: &*store, files: &files, now: Timestamp::default() };
    expect_ready(load(site, code, checkpoint))
}

struct PlainFiles(PathBuf);

impl Store for PlainFiles {
    fn request(&self, request: Request) -> BoxFuture<'_, Answer> {
        let name = match &request {
            Request::Fetch { file, .. } if ["manifest", "1", "2"].contains(&&**file) => file,
            _ => "0",
        };
        Box::pin(std::future::ready(Ok(Reply::Fetched { path: self.0.join(name) })))
    }

    fn status(&self) -> StoreStatus {
        StoreStatus::default()
    }

    fn staging_dir(&self) -> &Path {
        &self.0
    }
}

fn plan() -> (Plan, ComponentFactories) {
    let topology = topology();
    let spec = topology.unchecked_spec().unwrap();
    let layout = storm_topology::layout::Layout::new(&spec);
    (Plan::new(Site::default(), &spec, &layout, None).unwrap(), topology.code_for(&spec).unwrap())
}

/// A checkpoint with every type of value, in each format.
pub fn seeds() -> Vec<Vec<u8>> {
    let tagged = |values: &[Value]| {
        let mut bytes = Vec::new();
        values.iter().for_each(|value| encoding::store(value, &mut bytes).unwrap());
        bytes
    };
    let entries = Value::Map([("next".into(), Value::Int(1))].into());
    let task = tagged(&[Value::Null, Value::Null, false.into(), entries]);
    let mut chunks = [Vec::new(), vec![0; 9], task.clone()];
    let mut blocks = [const { Vec::new() }; 3];
    let mut add = |state: usize, key: &[u8], value: &[u8]| {
        put_varint(key.len() as u64, &mut blocks[state]);
        put_varint(value.len() as u64 + 1, &mut blocks[state]);
        blocks[state].extend([key, value].concat());
    };
    for (key, value) in (b'a'..).zip(samples()) {
        encoding::store_bytes(&[key], &mut chunks[0]);
        encoding::store(&value, &mut chunks[0]).unwrap();
        add(0, &[0, 0, 0, 0, 0, 0, 0, key, 1, key], &[&[0, 0], &*tagged(&[value])].concat());
    }
    encoding::store_bytes(b"a", &mut chunks[1]);
    add(1, b"\0\x80\0\0\0\0\0\0\0\0\0a", &[0, 0, 0]);
    add(2, &[0; 8], &task);

    let frames = blocks.map(|block| {
        // The index has one block, whose head is 0 and whose tail is empty.
        let mut index = vec![1, 0, 0, 0];
        put_varint(block.len() as u64 + 8, &mut index);
        index.push(0);
        [block, Vec::new(), index]
    });
    let piece = |(at, [component, state]): (usize, [&str; 2])| Piece {
        component: component.into(),
        state: state.into(),
        groups: (0, 0),
        file: at.to_string(),
        written: 0,
        segment: Some(SegmentUse {
            layout: if state == TIMERS { Layout::Timers } else { Layout::Value },
            offset: FILE_HEADER.len() as u64,
            len: file_v2(frames[at].each_ref().map(Vec::as_slice)).len() as u64 - 8,
            heads: (0, u64::MAX),
            bytes: 1,
            records: 1,
            pushed: 0,
        }),
    };
    let manifest = Manifest {
        version: MANIFEST_VERSION,
        number: 1,
        shape: plan().0.shape,
        pieces: STATES.into_iter().enumerate().map(piece).collect(),
        dead_letters: Default::default(),
    };
    let first_format = Manifest { version: 1, ..manifest.clone() };
    let chunks = chunks.map(|chunk| [chunk, Vec::new(), Vec::new()]);
    let seed = |manifest: Manifest, frames: [[Vec<u8>; 3]; 3]| {
        join(&[&[manifest.encode()], frames.as_flattened()].concat())
    };
    vec![seed(manifest, frames), seed(first_format, chunks)]
}

#[test]
fn every_seed_loads() {
    seeds().iter().for_each(|seed| assert_eq!(run(seed), 1));
}

/// `FUZZ_RUNS` raises the number of runs.
#[test]
fn no_damage_to_a_seed_panics() {
    let runs = std::env::var("FUZZ_RUNS").map_or(400, |runs| runs.parse().unwrap());
    let seeds = seeds();
    let mut random = fastrand::Rng::with_seed(1);
    let loaded = (0..runs).map(|nth| {
        let mut data = seeds[nth % seeds.len()].clone();
        let manifest_len = split(&data).next().unwrap().len();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..data.len());
            // Any other change to the manifest would only make it unreadable.
            match data[at] {
                b'0'..=b'9' if at < manifest_len => data[at] = random.u8(b'0'..=b'9'),
                _ => {
                    let at = random.usize(manifest_len..data.len());
                    data[at] = random.choice([0, 1, 0x7f, 0xff, random.clone().u8(..)]).unwrap();
                }
            }
        }
        run(&data)
    });
    assert!((1..runs).contains(&loaded.sum()));
}
