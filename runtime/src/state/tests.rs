//! State with far too little memory, held to plain collections through flushes, merges and rollbacks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::access::Access;
use super::key::Keys;
use super::sorted::{Check, FILE_HEADER, Listing, Location, Segment, Sizes, Storage};
use super::task::TaskState;
use super::timers::Domain;
use crate::value::encoding;
use crate::*;

const GROUPS: u32 = 8;
const LIFETIME_MS: i64 = 3000;
const TEXT: State<String> = State::new("text");
const FRESH: State<i64> =
    State::new("fresh").expire_after(Duration::from_millis(LIFETIME_MS as u64));
const MAP: MapState<i64, String> = MapState::new("map");
const LIST: ListState<i64> = ListState::new("list");
const SIZES: Sizes = Sizes { small: 512, inline_merge: 30_000, buffered: 3000, streamed: 10_000 };

#[derive(Clone, Default)]
struct Model {
    text: BTreeMap<u32, String>,
    /// Each value with the millisecond at which it expires.
    fresh: BTreeMap<u32, (i64, i64)>,
    maps: BTreeMap<u32, BTreeMap<i64, String>>,
    lists: BTreeMap<u32, VecDeque<i64>>,
    timers: BTreeSet<(i64, u32, Vec<u8>)>,
}

struct Subject {
    storage: Arc<Storage>,
    task: TaskState,
    keys: Keys,
    now_ms: i64,
}

fn key(number: u32) -> Key {
    let text = format!("key {number}");
    let group = encoding::key_group(encoding::key_hash(text.as_bytes()), GROUPS);
    Key { group, bytes: text.as_bytes().into() }
}

fn millis(ms: i64) -> Timestamp {
    Timestamp::nearest(ms * 1000)
}

fn new_task(storage: &Arc<Storage>) -> TaskState {
    let mut keeps = Keeps::default();
    keeps.state(TEXT).state(FRESH).map(MAP).list(LIST).timers();
    TaskState::new(&keeps, 0..GROUPS, storage)
}

impl Subject {
    fn new(storage: Arc<Storage>) -> Self {
        Self { task: new_task(&storage), storage, keys: Keys::default(), now_ms: 1_000_000 }
    }

    fn without_store(folder: &Path, memory: usize) -> Self {
        Self::new(Storage::new(folder.into(), memory, SIZES, Box::new(|_, _| Err("none".into()))))
    }

    fn access(&mut self, name: &'static str) -> Access<'_> {
        Access { name, task: &mut self.task, keys: &mut self.keys, now: millis(self.now_ms) }
    }

    fn text(&mut self) -> StateView<'_, String> {
        StateView::new(self.access("text"))
    }

    fn fresh(&mut self) -> StateView<'_, i64> {
        StateView::new(self.access("fresh"))
    }

    fn map(&mut self) -> MapView<'_, i64, String> {
        MapView::new(self.access("map"))
    }

    fn list(&mut self) -> ListView<'_, i64> {
        ListView::new(self.access("list"))
    }

    fn snapshot(&mut self) -> Vec<(&'static str, Listing)> {
        self.task.snapshot(millis(self.now_ms)).unwrap()
    }

    fn restore(&mut self, snapshot: &[(&'static str, Listing)]) {
        self.task = new_task(&self.storage);
        for (name, listing) in snapshot.iter().filter(|(_, listing)| !listing.runs.is_empty()) {
            self.task.table(name).unwrap().restore(listing.clone(), 1).unwrap();
        }
    }
}

fn step(subject: &mut Subject, model: &mut Model, random: &mut fastrand::Rng) -> Result<()> {
    let now = millis(subject.now_ms);
    let many = random.u32(..3000);
    // One key has most of the items.
    let few = if random.bool() { 0 } else { random.u32(..40) };
    let item = random.i64(-700..700);
    let text = "x".repeat(random.usize(..40)) + &item.to_string();
    let map = model.maps.entry(few).or_default();
    let list = model.lists.entry(few).or_default();
    let alarm = (subject.now_ms + random.i64(0..50) * 100) / 100 * 100;
    match random.u32(..1000) {
        0..150 => {
            let old = subject.text().modify(&key(many), |place| place.replace(text.clone()))?;
            assert_eq!(old, model.text.insert(many, text));
        }
        150..200 => assert_eq!(subject.text().delete(&key(many))?, model.text.remove(&many)),
        200..250 => assert_eq!(subject.text().get(&key(many))?.as_ref(), model.text.get(&many)),
        250..350 => {
            let old = model.fresh.insert(many, (item, subject.now_ms + LIFETIME_MS));
            let old = old.filter(|(_, until)| *until > subject.now_ms).map(|(value, _)| value);
            assert_eq!(subject.fresh().modify(&key(many), |place| place.replace(item))?, old);
        }
        350..520 => {
            subject.map().put(&key(few), item, text.clone())?;
            map.insert(item, text);
        }
        520..560 => assert_eq!(subject.map().delete(&key(few), &item)?, map.remove(&item)),
        560..600 => assert_eq!(subject.map().get(&key(few), &item)?.as_ref(), map.get(&item)),
        600..620 => {
            let limit = random.usize(..80);
            let range = item..item + random.i64(0..400);
            let found = subject.map().range(&key(few), range.clone(), limit)?;
            assert!(found.iter().map(|(key, value)| (key, value)).eq(map.range(range).take(limit)));
        }
        620..640 => {
            let first = subject.map().first(&key(few))?;
            assert_eq!(first, map.pop_first());
            first.map(|(item, _)| subject.map().delete(&key(few), &item)).transpose()?;
        }
        640 if random.u32(..8) == 0 => {
            subject.map().clear(&key(few))?;
            map.clear();
        }
        641..750 => {
            subject.list().push(&key(few), item)?;
            list.push_back(item);
        }
        750..800 => assert_eq!(subject.list().pop_front(&key(few))?, list.pop_front()),
        800 => {
            let mut items = VecDeque::new();
            subject.list().for_each(&key(few), |item| items.push_back(*item))?;
            assert_eq!(items, *list);
        }
        801..980 => {
            let key = key(many % 200);
            let wanted = random.u32(..4) > 0;
            subject.task.put_timer(key.located(), Timer::Event(millis(alarm)), wanted, now)?;
            let timer = (alarm, key.group, key.as_bytes().to_vec());
            _ = if wanted { model.timers.insert(timer) } else { model.timers.remove(&timer) };
        }
        _ => {
            subject.now_ms += 40;
            while let Some((key, timer)) = subject.task.pop_timer(Domain::Event, now, now)? {
                let fired = (timer.time().unix_micros() / 1000, key.group, key.as_bytes().to_vec());
                assert_eq!(Some(fired), model.timers.pop_first());
            }
            assert!(model.timers.first().is_none_or(|(time, ..)| millis(*time) > now));
        }
    }
    Ok(())
}

fn assert_keys(subject: &mut Subject, model: &Model) {
    let sorted = |mut keys: Vec<Key>| {
        keys.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        keys
    };
    let mut cursor = Cursor::default();
    let found = std::iter::from_fn(|| subject.text().next_key(&mut cursor).unwrap());
    assert_eq!(sorted(found.collect()), sorted(model.text.keys().copied().map(key).collect()));
    let mut cursor = Cursor::default();
    let found = std::iter::from_fn(|| subject.map().next_key(&mut cursor).unwrap());
    let filled = model.maps.iter().filter(|(_, map)| !map.is_empty());
    assert_eq!(sorted(found.collect()), sorted(filled.map(|(number, _)| key(*number)).collect()));
}

#[test]
fn state_behaves_alike_in_any_memory() {
    for (seed, memory) in [(1, 40_000), (2, 300_000), (3, 100_000_000)] {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut subject = Subject::without_store(folder.path(), memory);
        let mut model = Model::default();
        let mut saved = (subject.snapshot(), model.clone());
        for round in 1..=60 {
            (0..random.usize(..900))
                .for_each(|_| step(&mut subject, &mut model, &mut random).unwrap());
            if round % 20 == 0 {
                assert_keys(&mut subject, &model);
            }
            if round > 20 && random.u32(..8) == 0 {
                subject.restore(&saved.0);
                model = saved.1.clone();
            } else {
                saved = (subject.snapshot(), model.clone());
            }
        }
    }
}

#[test]
fn what_has_expired_leaves_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let mut subject = Subject::without_store(folder.path(), 1 << 20);
    (0..500).for_each(|number| subject.fresh().put(&key(number), 1).unwrap());
    let runs =
        |subject: &mut Subject| subject.snapshot().iter().map(|it| it.1.runs.len()).sum::<usize>();
    assert_eq!(runs(&mut subject), 1);
    subject.now_ms += 10_000;
    assert_eq!(runs(&mut subject), 0);
}

#[test]
fn a_disk_that_refuses_stops_the_task_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("later");
    let mut subject = Subject::without_store(&missing, 20_000);
    (0..2000).for_each(|number| subject.text().put(&key(number), number.to_string()).unwrap());
    assert_eq!(subject.task.recover().unwrap_err().kind(), ErrorKind::Outage);
    fs::create_dir(missing).unwrap();
    subject.task.recover().unwrap();
    let snapshot = subject.snapshot();
    subject.restore(&snapshot);
    assert!((0..2000).all(|it| subject.text().get(&key(it)).unwrap() == Some(it.to_string())));
}

#[test]
fn a_file_is_fetched_when_it_is_needed_and_again_if_a_block_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_owned();
    let repairs = Arc::new(AtomicUsize::new(0));
    let counter = repairs.clone();
    let fetch = move |file: &String, check| {
        counter.fetch_add(usize::from(check == Check::Verify), Relaxed);
        Ok(root.join(format!("{file}.{check:?}")))
    };
    let mut subject =
        Subject::new(Storage::new(folder.path().into(), 1 << 20, SIZES, Box::new(fetch)));
    (0..1500).for_each(|number| subject.text().put(&key(number), number.to_string()).unwrap());
    let mut snapshot = subject.snapshot();
    let parts = snapshot.iter_mut().flat_map(|(_, listing)| listing.runs.iter_mut().flatten());
    for (file, part) in parts.enumerate() {
        let mut bytes = FILE_HEADER.to_vec();
        match part.segment.spill().unwrap() {
            Some(path) => bytes = fs::read(path).unwrap(),
            None => assert!(part.segment.copy_to(&mut bytes)),
        }
        fs::write(folder.path().join(format!("{file}.Verify")), &bytes).unwrap();
        bytes[30] ^= u8::from(file == 2);
        fs::write(folder.path().join(format!("{file}.Skip")), &bytes).unwrap();
        let location = Location { file: file.to_string(), offset: FILE_HEADER.len() as u64 };
        part.segment = Segment::stored(&subject.storage, location, part.segment.len);
    }
    subject.restore(&snapshot);
    let mut parts = snapshot.iter().flat_map(|(_, listing)| listing.runs.iter().flatten());
    assert!(parts.any(|part| !part.segment.is_local()));
    assert!((0..1500).all(|it| subject.text().get(&key(it)).unwrap() == Some(it.to_string())));
    assert_eq!(repairs.load(Relaxed), 1);
}

#[test]
fn two_values_of_one_key_in_format_1_are_merged_or_refused() {
    let import_twice = |state: State<i64>| {
        let storage = Subject::without_store("unused".as_ref(), 1 << 20).storage;
        let mut task = TaskState::new(Keeps::default().state(state), 0..1, &storage);
        let keys = [&b"7"[..], b"7\xfe\xf7"].map(|it| Key { group: 0, bytes: it.into() });
        for (key, total) in keys.iter().zip(1..) {
            task.table("totals").unwrap().import(key.located(), Value::Int(total), 1, millis(0))?;
        }
        task.inspect(keys[0].located(), millis(0)).map(|shown| shown["totals"].clone())
    };
    let state = State::new("totals");
    assert_eq!(import_twice(state.merge(|total, more| *total += more)), Ok(Value::Int(3)));
    assert!(import_twice(state).unwrap_err().to_string().contains("State::merge"));
}

#[test]
fn a_hot_value_that_is_over_the_limit_is_not_written_at_each_change() {
    let folder = tempfile::tempdir().unwrap();
    let mut subject = Subject::without_store(folder.path(), 20_000);
    for _ in 0..50 {
        subject.text().update(&key(0), |text| *text += &"x".repeat(30_000)).unwrap();
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
