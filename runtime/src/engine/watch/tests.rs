use std::sync::mpsc;
use std::time::Duration;

use storm_topology::metrics::HotKey;
use storm_topology::tap::{Catch, Direction, LEASE_MS, MAX_TEXT_BYTES, MAX_TUPLE_BYTES, Tap};

use super::cpu::CpuMeter;
use super::excerpt::Excerpt;
use crate::testing::TopologyHarness;
use crate::*;

type Queue = std::sync::Arc<parking_lot::Mutex<std::collections::VecDeque<String>>>;

struct Lines(Queue);

impl Spout for Lines {
    type Id = ();

    fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
        let Some(line) = self.0.lock().pop_front() else { return Ok(Next::Idle) };
        out.emit((line,));
        Ok(Next::More)
    }
}

/// Passes words on, and those that end in `!` on the stream `rare`.
struct Sort;

impl Bolt for Sort {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let word = input.get::<&str>(0)?;
        out.emit_with(Emit::on(if word.ends_with('!') { "rare" } else { "default" }), (word,));
        Ok(())
    }
}

struct Job {
    harness: TopologyHarness,
    queue: Queue,
}

impl Job {
    fn new() -> Self {
        let mut topology = TopologyBuilder::new("job");
        let queue = Queue::default();
        let lines = queue.clone();
        topology.spout("words", move || Lines(lines.clone())).outputs(["word"]);
        let sort = topology.bolt("sort", || Sort).outputs(["word"]).stream("rare", ["word"]);
        sort.fields_grouping("words", ["word"]);
        Self { harness: TopologyHarness::new(topology), queue }
    }

    fn tap(&self, id: u64, direction: Direction, stream: Option<&str>) {
        let tap = Tap {
            component: "sort".into(),
            direction,
            stream: stream.map(Into::into),
            per_sec: 10,
        };
        self.harness.shared().taps.lease(id, tap, LEASE_MS, self.harness.now());
    }

    /// Takes a second.
    fn feed(&mut self, words: impl IntoIterator<Item = impl ToString>) -> Vec<Catch> {
        self.queue.lock().extend(words.into_iter().map(|word| word.to_string()));
        self.harness.advance(Duration::from_secs(1));
        let mut catches = self.harness.shared().taps.collect(self.harness.now());
        catches.sort_by_key(|(id, _)| *id);
        catches.into_iter().map(|(_, catch)| catch).collect()
    }

    fn hot_keys(&self) -> Vec<HotKey> {
        self.harness
            .shared()
            .handles()
            .flat_map(|it| it.monitor.report(&it.inbox).hot_keys)
            .collect()
    }
}

fn values(catch: &Catch) -> Vec<&str> {
    catch.tuples.iter().map(|tuple| &*tuple.values).collect()
}

#[test]
fn a_tap_shows_all_of_a_slow_stream_and_counts_what_it_drops_of_a_fast_one() {
    for direction in [Direction::In, Direction::Out] {
        let mut job = Job::new();
        assert_eq!(job.feed(["unseen"]), []);
        job.tap(1, direction, None);
        let [slow] = &job.feed(["a", "b"])[..] else { panic!("no catch") };
        assert_eq!((values(slow), slow.dropped), (vec![r#"["a"]"#, r#"["b"]"#], 0));
        assert_eq!(
            slow.tuples[0].source,
            if direction == Direction::In { "words" } else { "sort" }
        );

        let [fast] = &job.feed(0..5000)[..] else { panic!("no catch") };
        assert_eq!((fast.tuples.len(), fast.dropped), (10, 4990), "{direction:?}");
        let [after] = &job.feed(["c"])[..] else { panic!("no catch") };
        assert_eq!((values(after), after.dropped), (vec![r#"["c"]"#], 0));
    }
}

#[test]
fn a_rare_stream_shows_beside_a_fast_one_and_taps_end_by_themselves() {
    let mut job = Job::new();
    job.tap(1, Direction::Out, Some("rare"));
    job.tap(2, Direction::Out, None);
    let words = (0..5000).map(|n| if n == 3000 { "fire!".into() } else { n.to_string() });
    let [rare, all] = &job.feed(words)[..] else { panic!("not two catches") };
    assert_eq!((values(rare), rare.dropped), (vec![r#"["fire!"]"#], 0));
    assert_eq!(all.tuples.len() as u64 + all.dropped, 5000);

    job.harness.advance(Duration::from_millis(LEASE_MS / 2));
    job.tap(1, Direction::Out, Some("rare"));
    job.harness.advance(Duration::from_millis(LEASE_MS / 2));
    assert_eq!(job.feed(["late!"]).len(), 1);
    job.harness.advance(Duration::from_millis(LEASE_MS));
    assert_eq!(job.feed(["too late!"]), []);
}

#[test]
fn samples_that_the_worker_has_no_room_for_are_dropped_and_counted() {
    // In two bursts, each within the tap's rate.
    let catch = |word: &str, tuples: usize| {
        let mut job = Job::new();
        let tap =
            Tap { component: "sort".into(), direction: Direction::In, stream: None, per_sec: 1000 };
        job.harness.shared().taps.lease(1, tap, LEASE_MS, job.harness.now());
        job.queue.lock().extend(vec![word.to_owned(); 500]);
        job.harness.advance(Duration::from_secs(1));
        job.feed(vec![word; tuples - 500]).remove(0)
    };
    let counts = |catch: Catch| (catch.tuples.len(), catch.dropped);
    assert_eq!(counts(catch("a", 1000)), (1000, 0));
    assert_eq!(counts(catch("a", 1001)), (1000, 1));

    let large = catch(&"a".repeat(1000), 1000);
    let fitting = (1_usize << 20).div_ceil(large.tuples[0].size());
    assert_eq!(counts(large), (fitting, 1000 - fitting as u64));
}

#[test]
fn the_hot_key_is_named_with_its_share_and_gives_way_to_a_later_one() {
    let mut job = Job::new();
    let mut random = fastrand::Rng::with_seed(7);
    let mut feed = |job: &mut Job, hot: &str| {
        // Time passes between tuples, so that each is sampled.
        for _ in 0..600 {
            let word = if random.f64() < 0.4 { hot.into() } else { random.u32(..).to_string() };
            job.queue.lock().push_back(word);
            job.harness.advance(Duration::from_millis(40));
        }
        job.hot_keys()
    };
    for hot in ["first", "second"] {
        let keys = feed(&mut job, hot);
        let HotKey { component, stream, key, share } = &keys[0];
        assert_eq!([component, stream, key], ["words", "default", hot]);
        assert!((0.3..0.5).contains(share), "{keys:?}");
        assert!(keys[1..].iter().all(|other| other.share < 0.1), "{keys:?}");
    }
}

fn excerpt(values: &[Value]) -> (serde_json::Value, bool) {
    let excerpt = Excerpt::of(values.iter().map(ToValue::to_value_ref));
    let cut = excerpt.cut;
    let json = excerpt.into_json();
    assert!(json.len() < 2 * MAX_TUPLE_BYTES, "{} bytes", json.len());
    (serde_json::from_str(&json).unwrap(), cut)
}

#[test]
fn big_values_are_cut_and_stay_json() {
    let long = Value::from("é".repeat(100_000));
    let list = |length| Value::List(vec!["some item".into(); length]);
    let (json, cut) =
        excerpt(&[long.clone(), Value::Bytes(vec![7; 9999]), list(99_999), list(3000)]);
    assert!(cut && json[0].as_str().unwrap().ends_with("éé…"));
    assert_eq!(json[1].as_str().unwrap().len(), MAX_TEXT_BYTES);
    assert!(json[2].as_str().unwrap().ends_with(" bytes)"));
    assert_eq!(json[3][100], "some item");
    assert_eq!(excerpt(&vec![long; 50]).0[49], "…");
    assert_eq!(excerpt(&[1.into(), list(1)]), (serde_json::json!([1, ["some item"]]), false));
}

#[test]
fn no_part_of_a_secret_shows_wherever_it_is_and_wherever_the_cut_falls() {
    let secret = "Zq8-tapped-secret-Zq8-and-more";
    let pin = 907_155_263_411_i64;
    crate::secrets::keep_out(secret);
    crate::secrets::keep_out(&pin.to_string());
    let map = Value::Map([(secret.to_owned(), Value::List(vec![secret.into()]))].into());
    let (json, _) = excerpt(&[map, Value::Bytes(secret.into()), pin.into()]);
    assert_eq!(json, serde_json::json!([{"***": ["***"]}, "***", "***"]));
    for before in MAX_TEXT_BYTES - 40..MAX_TEXT_BYTES + 40 {
        let text = format!("{}{secret}{}", ".".repeat(before), ".".repeat(99));
        assert!(!excerpt(&[text.into()]).0.to_string().contains('Z'), "after {before}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_time_of_a_thread_and_of_a_grandchild_is_counted_and_outlasts_them() {
    let meter = CpuMeter::default();
    let passes = |micros| {
        let began = std::time::Instant::now();
        while meter.read()[0] < micros {
            assert!(began.elapsed().as_secs() < 60, "no time is counted");
            std::thread::sleep(Duration::from_millis(5));
        }
    };
    std::thread::scope(|scope| {
        let (_running, stop) = mpsc::channel::<()>();
        let meter = &meter;
        scope.spawn(move || {
            meter.add_this_thread();
            while stop.try_recv() == Err(mpsc::TryRecvError::Empty) {}
        });
        passes(20_000);
    });
    let [of_thread, _] = meter.read();
    assert!(of_thread >= 20_000);

    // The inner shell spins until the outer one is gone.
    let script = "(while kill -0 $$ 2>/dev/null; do :; done) & read _";
    let mut command = std::process::Command::new("sh");
    let mut child =
        command.args(["-c", script]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    meter.add_process(child.id());
    passes(of_thread + 50_000);
    child.wait().unwrap();
    assert!(meter.read()[0] >= of_thread + 50_000);
}
