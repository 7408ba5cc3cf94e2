//! Stories of one coordinator, with the test playing its executors, its store and its peer.

use storm_topology::assignment::{Assignment, WorkerAssignment};
use storm_topology::checkpoint::Piece;
use storm_topology::ids::{Generation, HandoverId};
use storm_topology::layout::Layout;

use super::*;
use crate::checkpoint::message::{CheckpointMessage as Message, Taken, Written};
use crate::checkpoint::writer::Writer;
use crate::engine::plan::Site;

const SECOND: Duration = Duration::from_secs(1);
const NOTHING: [&str; 0] = [];
const TAKEN: Taken = Taken { declined: None, finished: true, needs_input: false };

/// One of two workers of a topology that rolls back.
struct Story {
    coordinator: CheckpointCoordinator,
    plan: Arc<Plan>,
    now: Duration,
}

impl Story {
    fn new(worker: usize) -> Self {
        let spec = crate::fuzz::topology().unchecked_spec().unwrap();
        let layout = Layout::new(&spec);
        let share = |worker| WorkerAssignment {
            executors: layout.executors().skip(worker).step_by(2).collect(),
            place: None,
        };
        let assignment =
            Assignment { generation: Generation(1), workers: vec![share(0), share(1)] };
        let plan = Plan::new(Site::default(), &spec, &layout, Some((&assignment, worker)));
        let plan = Arc::new(plan.unwrap());
        let policy = Policy::production(&plan);
        let coordinator = CheckpointCoordinator::new(plan.clone(), policy, StoreStatus::default());
        Self { coordinator, plan, now: Duration::ZERO }
    }

    /// The worker has entered attempt 1, and its peer has connected.
    fn running(worker: usize) -> Self {
        let mut story = Self::new(worker);
        story.tell(Event::Tick);
        story.grant_attempt(1);
        story.loaded();
        story.tell(Event::LinkUp(1 - worker));
        story
    }

    fn tell(&mut self, event: Event) -> Vec<String> {
        self.coordinator.handle(event, self.now).iter().map(describe).collect()
    }

    fn wait_for_deadline(&mut self) -> Vec<String> {
        self.now = self.coordinator.next_deadline().unwrap();
        self.tell(Event::Tick)
    }

    fn store_shows(&mut self, attempt: u64, handover: Option<HandoverId>) -> Vec<String> {
        let attempt = AttemptId(attempt);
        self.tell(Event::StoreStatus(StoreStatus { attempt, checkpoint: None, handover }))
    }

    fn grant_attempt(&mut self, attempt: u64) -> Vec<String> {
        assert_eq!(self.tell(Event::JobDone(JobResult::Attempt(Ok(AttemptId(attempt))))), NOTHING);
        self.store_shows(attempt, None)
    }

    fn loaded(&mut self) -> Vec<String> {
        let loaded = Loaded {
            number: 0,
            resumes: BTreeMap::new(),
            writer: Writer::default(),
            dead_letters: Default::default(),
            letters_left: Vec::new(),
        };
        self.tell(Event::JobDone(JobResult::Loaded(Ok(Box::new(loaded)))))
    }

    fn each_executor(&mut self, event: impl Fn(ExecutorId) -> EngineEvent) -> Vec<String> {
        let plan = self.plan.clone();
        plan.checkpointed_executors().flat_map(|id| self.tell(Event::Engine(event(id)))).collect()
    }

    fn snapshots(&mut self, number: u64) -> Vec<String> {
        self.each_executor(|executor| {
            EngineEvent::Snapshot(ExecutorSnapshot {
                number,
                executor,
                shares: Ok(Vec::new()),
                finished: true,
                needs_input: false,
                pause: Duration::ZERO,
            })
        })
    }

    fn peer_says(&mut self, message: Message) -> Vec<String> {
        self.tell(Event::Message { from: 1 - self.plan.worker, message })
    }

    fn written(&mut self, number: u64) -> Vec<String> {
        let piece = Piece {
            component: "bolt".into(),
            state: "last".into(),
            groups: (0, 0),
            file: "file".into(),
            written: number,
            segment: None,
        };
        let written = Written { pieces: vec![piece], ..Written::default() };
        self.tell(Event::JobDone(JobResult::Written(Writer::default(), Ok(written))))
    }

    /// Takes the leader from the start of a round to its commit, and returns that job.
    fn until_commit(&mut self, number: u64) -> Vec<String> {
        assert_eq!(self.snapshots(number), NOTHING, "the follower may yet decline");
        let effects = self.peer_says(Message::Taken(number, TAKEN));
        assert_eq!(effects, [format!("send Write({number})"), format!("write {number}")]);
        assert_eq!(self.written(number), NOTHING, "the follower has not written");
        self.peer_says(Message::Written(number, Written::default()));
        self.tell(Event::JobDone(JobResult::DeadLettersListed(Ok(Default::default()))))
    }

    /// Takes the leader from the commit to the end of a round that has to be confirmed.
    fn until_confirmed(&mut self, number: u64) -> Vec<String> {
        self.tell(Event::JobDone(JobResult::Committed(Ok(()))));
        assert_eq!(self.each_executor(|id| EngineEvent::CommitApplied(id, number)), NOTHING);
        self.peer_says(Message::Confirmed(number))
    }

    fn roll_back(&mut self, cause: RollbackCause) -> Vec<String> {
        let request = RollbackRequest { why: "planned".into(), cause };
        self.tell(Event::Engine(EngineEvent::RollbackRequested(request)))
    }
}

fn describe(effect: &Effect) -> String {
    match effect {
        Effect::StartJob(Job::RequestAttempt { from: None, .. }) => "request attempt".into(),
        Effect::StartJob(Job::RequestAttempt { from: Some(from), .. }) => {
            format!("request attempt after {from}")
        }
        Effect::StartJob(Job::Load(_)) => "load".into(),
        Effect::StartJob(Job::Write { number, .. }) => format!("write {number}"),
        Effect::StartJob(Job::ListDeadLetters { .. }) => "list dead letters".into(),
        Effect::StartJob(Job::Commit(it)) => format!("commit {} {:?}", it.number, it.handover),
        Effect::CancelJob => "cancel".into(),
        Effect::LeaveAttempt(_) => "leave".into(),
        Effect::EnterAttempt(attempt) => format!("enter {attempt}"),
        Effect::Resume(_) => "resume".into(),
        Effect::StartBarrier(barrier) => format!("barrier {}", barrier.number),
        Effect::ReadOn => "read on".into(),
        Effect::ApplyCommit { number, .. } => format!("apply {number}"),
        Effect::SendToLeader(message) | Effect::SendToFollowers(message) => {
            format!("send {message:?}").split([' ', ',']).take(2).collect::<Vec<_>>().join(" ")
        }
        Effect::Exit(_) | Effect::ExitForStuckExecutor => "exit".into(),
        Effect::Warn(_) => "warn".into(),
    }
}

#[test]
fn a_leader_joins_an_attempt_and_commits_once_every_worker_has_written() {
    let mut story = Story::new(0);
    assert_eq!(story.tell(Event::Tick), ["request attempt"]);
    assert_eq!(story.grant_attempt(1), ["load"]);
    assert_eq!(story.loaded(), ["enter 1"]);
    assert_eq!(story.tell(Event::LinkUp(1)), ["resume", "send Begin", "barrier 1"]);
    assert_eq!(story.until_commit(1), ["commit 1 None"]);
    let effects = story.tell(Event::JobDone(JobResult::Committed(Ok(()))));
    assert_eq!(effects, ["send Committed", "apply 1"]);
    assert_eq!(story.wait_for_deadline(), NOTHING);
    assert_eq!(story.wait_for_deadline(), ["send Begin", "barrier 2"]);
    assert_eq!(story.now, story.plan.settings.checkpoint_interval);
}

#[test]
fn a_follower_answers_each_step_even_if_its_snapshots_come_first() {
    let mut story = Story::running(1);
    assert_eq!(story.snapshots(4), NOTHING);
    let effects = story.peer_says(Message::Begin { number: 4, settle: true });
    assert_eq!(effects, ["barrier 4", "send Taken(4"]);
    assert_eq!(story.peer_says(Message::Write(4)), ["write 4"]);
    assert_eq!(story.written(4), ["send Written(4"]);
    let committed = Message::Committed { number: 4, confirm: true, dead_letter_bytes: 0 };
    assert_eq!(story.peer_says(committed), ["apply 4"]);
    assert_eq!(story.each_executor(|id| EngineEvent::CommitApplied(id, 4)), ["send Confirmed(4)"]);
    story.peer_says(Message::Closed);
    assert_eq!(story.coordinator.status().closed, Some(Ok(())));
}

#[test]
fn a_rollback_cancels_a_commit_and_waits_for_executors_back_off_and_links() {
    let mut story = Story::running(0);
    story.until_commit(1);
    assert_eq!(story.roll_back(RollbackCause::Outage), ["cancel", "leave", "warn"]);
    assert_eq!(story.tell(Event::Engine(EngineEvent::AllParked)), ["request attempt after 1"]);
    assert_eq!(story.tell(Event::JobDone(JobResult::Committed(Ok(())))), NOTHING);
    assert_eq!(story.grant_attempt(2), NOTHING);
    assert_eq!(story.wait_for_deadline(), ["load"]);
    assert_eq!(story.now, 2 * SECOND);
    assert_eq!(story.loaded(), NOTHING);
    assert_eq!(story.tell(Event::LinkDown(1)), ["enter 2"]);
}

#[test]
fn a_worker_follows_a_later_attempt_and_exits_if_an_executor_does_not_park() {
    let mut story = Story::running(1);
    assert_eq!(story.store_shows(2, None), ["cancel", "leave", "warn"]);
    assert_eq!(story.wait_for_deadline(), ["exit"]);
    assert_eq!(story.now, story.plan.settings.checkpoint_timeout);
}

#[test]
fn a_declined_snapshot_aborts_the_round_and_lets_the_spouts_read_on() {
    let mut story = Story::running(0);
    story.snapshots(1);
    let declined = Taken { declined: Some("it waits".into()), finished: false, needs_input: true };
    assert_eq!(story.peer_says(Message::Taken(1, declined)), ["send ReadOn", "read on"]);
    let problem = story.coordinator.status().report.problem.as_deref();
    assert_eq!(problem, Some("checkpoint 1 was aborted: it waits"));
}

#[test]
fn a_handover_and_an_end_each_take_two_confirmed_rounds() {
    let mut story = Story::running(0);
    story.until_commit(1);
    story.tell(Event::JobDone(JobResult::Committed(Ok(()))));
    story.store_shows(1, Some(HandoverId(9)));
    assert_eq!(story.wait_for_deadline(), ["send Begin", "barrier 2"]);
    assert_eq!(story.until_commit(2), ["commit 2 None"]);
    assert_eq!(story.until_confirmed(2), ["send Begin", "barrier 3"]);
    assert_eq!(story.until_commit(3), ["commit 3 Some(HandoverId(9))"]);
    assert_eq!(story.until_confirmed(3), NOTHING);

    story.tell(Event::Closing);
    assert_eq!(story.wait_for_deadline(), NOTHING);
    assert_eq!(story.tell(Event::Finished(true)), ["send Begin", "barrier 4"]);
    story.until_commit(4);
    assert_eq!(story.until_confirmed(4), ["send Begin", "barrier 5"]);
    story.until_commit(5);
    assert_eq!(story.until_confirmed(5), ["send Closed"]);
    assert_eq!(story.coordinator.status().closed, Some(Ok(())));
}
