use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::*;
use crate::testing::{BoltHarness, Verdict};
use crate::{Bolt, Entries, Keeps, MapState, Tuple};

const CHANGED: &str = "__values.changed";
const QUEUE: &str = "__values.queue";
const VALUES: State<bool> = State::new("values");
const LISTS: PagedState<List> = PagedState::new(State::new("lists"), "__lists.pages");

/// A position, and a number that tells items apart.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Row(i64, u32);

impl Item for Row {
    fn position(&self) -> i64 {
        self.0
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct List(Paged<Row>);

impl Head for List {
    type Item = Row;

    fn is_paged(&self) -> bool {
        self.0.is_paged()
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }
}

type Step = Box<dyn FnOnce(&mut ChangedKeys, &mut Collector) -> Result<()> + Send>;

/// Takes the step that the test has left for it.
struct Subject {
    step: Arc<Mutex<Option<Step>>>,
    changed: ChangedKeys,
}

impl Bolt for Subject {
    fn declare(keeps: &mut Keeps) {
        LISTS.declare(keeps);
        ChangedKeys::declare(CHANGED, keeps.state(VALUES));
        KeyQueue::declare(QUEUE, keeps);
    }

    fn execute(&mut self, _: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.step.lock().take().unwrap()(&mut self.changed, out)
    }

    fn snapshot(&mut self, _: &mut Entries, out: &mut Collector) -> Result<()> {
        self.changed.recover(VALUES, out, |has_changed| *has_changed)?;
        self.changed.save(out)
    }
}

struct Rig {
    step: Arc<Mutex<Option<Step>>>,
    running: BoltHarness,
}

impl Rig {
    fn new() -> Self {
        let step = Arc::<Mutex<Option<Step>>>::default();
        let shared = step.clone();
        let make = move || Subject { step: shared.clone(), changed: ChangedKeys::new(CHANGED) };
        let running = BoltHarness::new(make).keyed_by(["value"]);
        Self { step, running: running.config("topology.worker.state.limit.mb", 2) }
    }

    fn call<R: Send + 'static>(
        &mut self,
        step: impl FnOnce(&mut ChangedKeys, &mut Collector) -> Result<R> + Send + 'static,
    ) -> R {
        let (send, result) = std::sync::mpsc::channel();
        *self.step.lock() = Some(Box::new(move |changed, out| {
            step(changed, out).map(|result| send.send(result).unwrap())
        }));
        let verdict = self.running.execute((0,));
        assert_eq!(self.running.errors(), [""; 0]);
        assert_eq!(verdict, Verdict::Acked);
        result.try_recv().unwrap()
    }

    /// Leaves the bolt with nothing but what a checkpoint holds.
    fn restore(&mut self) {
        self.running.checkpoint();
        self.running.roll_back();
    }
}

fn key(number: u32) -> Key {
    Key { group: number % 7, bytes: number.to_string().as_bytes().into() }
}

fn number(key: &Key) -> u32 {
    str::from_utf8(key.as_bytes()).unwrap().parse().unwrap()
}

/// Makes one random change to a list and to its model, and compares them.
fn change_list(
    list: &mut Paged<Row>,
    pages: &mut Pages<'_, Row>,
    model: &mut Vec<Row>,
    random: &mut Rng,
    (is_unique, grows): (bool, bool),
) -> Result<()> {
    let at = random.i64(0..if is_unique { 5000 } else { 300 });
    let behind = model.partition_point(|row| row.0 <= at);
    let existing = (!model.is_empty()).then(|| match random.u8(..4) {
        0 => model.len() - 1,
        _ => random.usize(..model.len()),
    });
    match (random.u8(..10), existing) {
        (0..8, _) if grows && !(is_unique && model.iter().any(|row| row.0 == at)) => {
            let row = Row(at, random.u32(..));
            assert_eq!(list.insert(row, pages)?, behind == 0);
            model.insert(behind, row);
        }
        (0..9, Some(place)) if is_unique => {
            assert_eq!(list.remove(model[place].0, pages)?, Some(model.remove(place)));
        }
        (_, Some(place)) if is_unique => {
            model[place].1 = random.u32(..);
            list.edit_at(model[place].0, pages, |row| *row = model[place])?.unwrap();
        }
        (_, Some(_)) if !grows => {
            let over = model[0].0;
            let taken = list.take_first(pages, |row| row.0 <= over)?;
            assert!(!taken.is_empty() && taken.iter().copied().eq(model.drain(..taken.len())));
        }
        _ => {}
    }
    // Four of these fill a page, so that the tree gets three levels.
    list.balance(0, at, pages, |_| 20_000)?;
    let before = model.iter().rfind(|row| row.0 <= at).copied();
    assert_eq!(list.up_to(at, pages, |row| *row)?, before);
    let mut expected = model.iter().skip_while(|row| row.0 < at).take(12).peekable();
    list.find_map(at, pages, |row| {
        assert_eq!(Some(row), expected.next());
        expected.peek().is_none().then_some(())
    })?;
    assert_eq!((expected.next(), list.last()), (None, model.last()));
    Ok(())
}

#[test]
fn a_paged_list_agrees_with_a_sorted_one_and_leaves_no_page_behind() {
    for (seed, is_unique) in [(1, true), (2, false)] {
        let mut rig = Rig::new();
        let mut kept = (Vec::new(), Rng::with_seed(seed));
        let mut most_pages = 0;
        let mut pages_now = 0;
        for round in 0.. {
            let grows = round < 4;
            if !grows && kept.0.is_empty() {
                break;
            }
            (kept, pages_now) = rig.call(move |_, out| {
                let (mut model, mut random) = kept;
                out.state(LISTS.heads).update(&key(0), |_| ())?;
                for _ in 0..500 {
                    LISTS.tend(&key(0), out, |list, pages| {
                        change_list(&mut list.0, pages, &mut model, &mut random, (is_unique, grows))
                    })?;
                }
                let pages = MapState::<u64, pages::Page<Row>>::new("__lists.pages");
                Ok(((model, random), out.map(pages).range(&key(0), .., usize::MAX)?.len()))
            });
            most_pages = most_pages.max(pages_now);
            rig.restore();
        }
        assert!(most_pages > 256 && pages_now == 0, "{most_pages} pages, and then {pages_now}");
    }
}

#[test]
fn a_queue_that_overflows_keeps_its_order_and_leaves_nothing_behind() {
    Rig::new().call(|_, out| {
        let mut random = Rng::with_seed(1);
        let mut queue = KeyQueue::new(QUEUE, Ties::ByKey);
        let mut model = BTreeSet::new();
        for number in 100_000..170_000 {
            let time = random.i64(-500..500);
            model.insert((time, number));
            queue.push(Queued { time, key: key(number), note: number.into() }, out)?;
        }
        let stored = MapState::<(i64, u32, Vec<u8>), (u32, crate::Value, i64)>::new(QUEUE);
        assert!(out.map(stored).next_key(&mut Cursor::default())?.is_some());
        while let Some(queued) = queue.pop(out)? {
            let number = number(&queued.key);
            assert_eq!(Some((queued.time, number)), model.pop_first());
            assert_eq!((&queued.key, queued.note), (&key(number), number.into()));
            if random.u8(..20) == 0 {
                let time = queued.time + random.i64(1..100);
                model.insert((time, number));
                queue.push(Queued { time, ..queued }, out)?;
            }
        }
        assert!(model.is_empty() && out.map(stored).next_key(&mut Cursor::default())?.is_none());
        Ok(())
    });
}

#[test]
fn changed_keys_are_searched_for_once_and_then_survive_overflows_and_restores() {
    let insert = |rig: &mut Rig, numbers: std::ops::Range<u32>| {
        rig.call(|changed, out| numbers.map(key).try_for_each(|key| changed.insert(key, out)));
    };
    let drain = |rig: &mut Rig| {
        rig.call(|changed, out| {
            let mut numbers = Vec::new();
            changed.recover(VALUES, out, |has_changed| *has_changed)?;
            changed.drain(out, |key, _| {
                numbers.push(number(key));
                Ok(())
            })?;
            numbers.sort_unstable();
            Ok(numbers)
        })
    };
    let mut rig = Rig::new();
    rig.call(|_, out| (0..9).try_for_each(|it| out.state(VALUES).put(&key(it), it % 4 == 0)));
    assert_eq!(drain(&mut rig), [0, 4, 8]);
    // Another search would find those three again.
    rig.restore();
    insert(&mut rig, 10..20);
    rig.restore();
    insert(&mut rig, 20..150_000);
    rig.running.checkpoint();
    insert(&mut rig, 150_000..150_010);
    assert!(drain(&mut rig).into_iter().eq(10..150_010));

    insert(&mut rig, 1..3);
    rig.running.checkpoint();
    assert_eq!(drain(&mut rig), [1, 2]);
    rig.restore();
    assert_eq!(drain(&mut rig), [0; 0]);
}
