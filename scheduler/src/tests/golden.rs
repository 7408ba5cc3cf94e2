//! Bytes that released nodes store and send. If one changes, the format needs a new level.

use serde_json::json;
use storm_topology::assignment::NodeId;
use storm_topology::ids::{AttemptId, Epoch, Generation, HandoverId, Revision, TimerId, UpdateId};

use crate::simulation::{Simulation, spec};
use crate::stored::codec::Codec;
use crate::*;

const NODE: NodeId = NodeId(9);

const CHECKPOINT: Checkpoint = Checkpoint {
    number: 1,
    manifest: BlobId([7; 32]),
    attempt: AttemptId(2),
    state_bytes: 3,
    written_bytes: 4,
    took_ms: 5,
    at_ms: 6,
};

fn spelt_out(bytes: &str) -> String {
    let definition = "0174016f{HASH}027b7d010170021e02026330010201026331030602800801010101016b01760101\
                      020202040400";
    bytes.replace("{DEFINITION}", definition).replace("{HASH}", &"07".repeat(32))
}

fn definition() -> Definition {
    let mut spec = spec("t", 2, &[1, 2]);
    spec.components[1].placement.insert("k".into(), "v".into());
    Definition {
        owner: "o".into(),
        overrides: "{}".into(),
        platform: Some("p".into()),
        ..Definition::new(&spec, BlobId([7; 32]))
    }
}

fn info() -> NodeInfo {
    NodeInfo {
        address: "h:1".into(),
        ports: vec![5, 6],
        labels: [("k".into(), "v".into())].into(),
        platform: "p".into(),
        cpus: 2,
        memory_mb: 3,
        version: "1".into(),
        max_format: 1,
        started_ms: 4,
        jdk: Jdk::Unknown,
    }
}

/// Commands with their bytes, in an order in which they can be applied as far as the first
/// `Elapsed`.
pub(super) fn commands() -> Vec<(Command, &'static str)> {
    let topology = || String::from("t");
    let change = Rebalance { workers: Some(3), executors: [("c1".into(), 4)].into() };
    let level = Some(LevelChange { level: "warn".into(), timeout_secs: 8 });
    let workers = vec![(1, Some(Slot { node: NODE, port: 5 })), (0, None)];
    let assign =
        |cause, workers| Assign { topology: topology(), basis: Revision(2), cause, workers };
    let asker = || Asker { topology: topology(), generation: Generation(1), epoch: Epoch(2) };
    let actions = [
        (
            Action::Register { node: NODE, info: info() },
            "060903683a3102050601016b01760170020301310104",
        ),
        (Action::Submit { definition: definition(), active: true }, "00{DEFINITION}01"),
        (Action::Assign(assign(Cause::Repair, workers)), "0f0174020002010109050000"),
        (Action::Deactivate { topology: topology() }, "020174"),
        (Action::Activate { topology: topology() }, "010174"),
        (
            Action::SetLogLevels { topology: topology(), levels: [("l".into(), level)].into() },
            "05017401016c01047761726e08",
        ),
        (
            Action::Rebalance { topology: topology(), wait_secs: None, change },
            "0401740001030102633104",
        ),
        (Action::Drain { node: NODE, draining: true }, "070901"),
        (
            Action::Liveness(LivenessSummary {
                at_ms: 1,
                late: vec![(NODE, 2)],
                absent: vec![Epoch(3)],
            }),
            "0a010109020103",
        ),
        (Action::NodesDown(vec![(NODE, 2)]), "0b010902"),
        (Action::Elapsed { topology: topology(), timer: TimerId(3) }, "10017403"),
        (Action::Kill { topology: "job".into(), wait_secs: Some(5) }, "03036a6f620105"),
        (Action::Assign(assign(Cause::Grow, Vec::new())), "0f0174020100"),
        (Action::Assign(assign(Cause::Rebalance, Vec::new())), "0f0174020200"),
        (Action::Assign(assign(Cause::NoRoom, Vec::new())), "0f0174020300"),
        (Action::NodesUp(vec![NODE]), "0c0109"),
        (Action::Forget { node: NODE }, "0d09"),
        (Action::Remove { node: NODE }, "0809"),
        (Action::RaiseFormat(2), "0e02"),
        (Action::Reset, "09"),
        (Action::HandOver { topology: topology(), cause: Cause::Grow }, "11017401"),
        (Action::Halt { topology: topology(), why: Some("x".into()) }, "120174010178"),
        (
            Action::Advance {
                topology: topology(),
                deadline: TimerId(2),
                failure: Some("x".into()),
            },
            "13017402010178",
        ),
        (Action::Expire { name: topology(), timer: TimerId(2) }, "14017402"),
        (
            Action::Commit(Commit {
                asker: asker(),
                checkpoint: CHECKPOINT,
                basis: 8,
                handover: Some(HandoverId(9)),
            }),
            "150174010201{HASH}0203040506080109",
        ),
        (
            Action::RollBack { asker: asker(), from: Some(AttemptId(3)), why: "x".into() },
            "160174010201030178",
        ),
        (
            Action::Resume { definition: definition(), active: true, manifest: BlobId([7; 32]) },
            "17{DEFINITION}01{HASH}",
        ),
        (
            Action::Update {
                topology: topology(),
                after: Some(UpdateId(2)),
                definition: definition(),
                start_secs: 3,
                needs_handover: true,
            },
            "1801740102{DEFINITION}0301",
        ),
        (Action::StepBack { topology: topology() }, "190174"),
    ];
    actions.map(|(action, bytes)| (Command { request: None, at_ms: 100, action }, bytes)).into()
}

#[test]
fn commands_keep_their_bytes() {
    for (command, bytes) in commands() {
        let bytes = spelt_out(&format!("010064{bytes}"));
        assert_eq!(
            hex::encode(ClusterState::default().encode(&command).unwrap()),
            bytes,
            "{command:?}"
        );
        assert_eq!(Command::decode(&hex::decode(bytes).unwrap()).unwrap(), command);
    }
}

pub(super) const RECORDS: [(&str, &str); 10] = [
    ("c", "01011201"),
    ("p", "01010109020103"),
    ("r", "010108"),
    ("n\0\0\0\0\0\0\0\x09", "010903683a3102050601016b01760170020301310104010102"),
    ("dt-1-0", "0164{DEFINITION}"),
    ("st-1-0", "010f020e641e01030102633104010002"),
    ("lt-1-0", "0101016c045741524e010c6408"),
    ("wt-1-0", "010402010109050500000601"),
    ("kt-1-0", "0105742d312d3004000000000000000000"),
    ("a\0\0\0\0\0\0\0\x03", "014d0105742d312d3000"),
];

#[test]
fn records_keep_their_bytes() {
    let mut state = ClusterState::default();
    for (index, (mut command, _)) in commands().into_iter().take(10).enumerate() {
        command.request = (index == 1).then_some(77);
        state.apply(command).unwrap();
    }
    state.removed.push_back(NodeId(8));
    // Events are worded for people, so their wording may change.
    state.events = Default::default();
    let stored = RECORDS
        .map(|(key, value)| (key.as_bytes().to_vec(), hex::decode(spelt_out(value)).unwrap()));
    assert_eq!(state.records(), stored);
    assert_eq!(ClusterState::from_records(stored).unwrap(), state);

    let event = [(b"e\0\0\0\0\0\0\0\x05", hex::decode("0164016b010174016d").unwrap())];
    let read = ClusterState::from_records(event).unwrap();
    let kind = "k".into();
    let message = "m".into();
    assert!(read.events().eq([&Event { at_ms: 100, kind, topology: Some("t".into()), message }]));
}

#[test]
fn the_records_of_checkpoints_and_updates_keep_their_bytes() {
    let timer = Timer { id: TimerId(1), started_ms: 2, secs: 3 };
    let saved = Saved { lineage: "t".into(), checkpoint: CHECKPOINT, expiry: timer };
    let stage = Stage::Reverting("x".into());
    let update = Update {
        id: UpdateId(9),
        other: definition(),
        stage,
        deadline: timer,
        fallback: Some(CHECKPOINT),
        needs_handover: true,
        origin: None,
    };
    let checkpoint = "01{HASH}0203040506";
    let checkpoints = format!("0101740201{checkpoint}000304010178050601070108010179");
    let update_bytes = format!("0109{{DEFINITION}}03017801020301{checkpoint}01");
    let saved_bytes = format!("010174{checkpoint}010203");
    let added = [("kt-1-0", &*checkpoints), ("ut-1-0", &*update_bytes), ("zt", &*saved_bytes)];
    let stored: std::collections::BTreeMap<_, _> = (RECORDS.into_iter().chain(added))
        .map(|(key, value)| (key.as_bytes().to_vec(), hex::decode(spelt_out(value)).unwrap()))
        .collect();

    let state = ClusterState::from_records(stored.clone()).unwrap();
    assert_eq!(std::collections::BTreeMap::from_iter(state.records()), stored);
    let topology = state.topology("t").unwrap();
    assert_eq!((state.saved("t"), topology.update.as_deref()), (Some(&saved), Some(&update)));
    assert_eq!(topology.updated, Some(Updated { id: UpdateId(8), failure: Some("y".into()) }));
    let checkpoints = CheckpointState {
        lineage: "t".into(),
        attempt: AttemptId(2),
        latest: Some(CHECKPOINT),
        previous: None,
        commits: 3,
        handed_over: HandoverId(4),
        halted: Some("x".into()),
        rollbacks: crate::checkpoint_state::RollbackBurst {
            count: 5,
            last_ms: 6,
            shared_event: Some(7),
        },
    };
    assert_eq!(topology.checkpoints, checkpoints);
}

#[test]
fn statuses_and_replies_keep_their_bytes() {
    fn bytes(value: impl Codec<1>) -> String {
        hex::encode(postcard::to_stdvec(&value.freeze().unwrap()).unwrap())
    }
    let timer = Timer { id: TimerId(1), started_ms: 2, secs: 3 };
    let statuses =
        [Status::Active, Status::Inactive, Status::Killed(timer), Status::Draining(timer)];
    assert_eq!(statuses.map(bytes), ["00", "01", "03010203", "04010203"]);
    let change = Rebalance::default();
    let handover = Some(timer);
    let paused =
        Status::Rebalancing { wait: timer, change, was_active: true, handover, cause: Cause::Grow };
    assert_eq!(bytes(paused), "020102030000010101020301");
    assert_eq!([Stage::Preparing, Stage::Switching, Stage::OnTrial].map(bytes), ["00", "01", "02"]);
    use storm_topology::state::Mode::*;
    assert_eq!([Off, Positions, Unaligned, Aligned].map(bytes), ["00", "01", "02", "03"]);
    assert_eq!(bytes(Reply { topology_id: Some("t".into()), minted: Some(2) }), "0101740102");
}

#[test]
fn outcomes_and_heartbeats_keep_their_json() {
    let reply = Reply { topology_id: Some("t".into()), minted: Some(2) };
    assert_eq!(json!(reply), json!({"topology_id": "t", "epoch": 2}));
    let refusals =
        [Refusal::Invalid, Refusal::NotFound, Refusal::Conflict].map(|it| it("x".into()));
    assert_eq!(json!(refusals), json!([{"Invalid": "x"}, {"NotFound": "x"}, {"Conflict": "x"}]));
    let heartbeat = Heartbeat {
        states: Vec::new(),
        node: NODE,
        seen: Revision(4),
        workers: vec![Epoch(1)],
        out_of_disk: vec![Epoch(1)],
        progress: vec![
            (Epoch(1).into(), Progress::Ready),
            (Epoch(2).into(), Progress::Halted("x".into())),
            (UpdateId(3).into(), Progress::Failing("x".into())),
        ],
    };
    let progress = json!([[1, "ready"], [2, {"halted": "x"}], [3, {"failing": "x"}]]);
    let expected =
        json!({"node": 9, "seen": 4, "workers": [1], "cramped": [1], "progress": progress});
    assert_eq!(json!(heartbeat), expected);
}

#[test]
fn every_release_assigns_executors_alike() {
    let mut cluster = Simulation::default();
    cluster.join(4, &[("k", "v")]);
    let mut spec = spec("t", 4, &[2, 3, 5, 1]);
    spec.components[1].placement.insert("k".into(), "v".into());
    cluster.submit(&spec).unwrap();
    cluster.run_secs(0.5);
    let mut topology = cluster.topology("t");
    topology.workers.iter_mut().zip([1, 0, 1, 0]).for_each(|(worker, pool)| worker.pool = pool);
    let per_worker = topology.executors().into_iter();
    let per_worker: Vec<String> =
        per_worker.map(|executors| executors.iter().map(|e| e.to_string()).collect()).collect();
    assert_eq!(
        per_worker,
        ["[5-6][9-10][17-18]", "[1-2][11-12][19-20]", "[7-8][13-14][21-22]", "[3-4][15-16]"]
    );
}

#[test]
fn bytes_that_cannot_be_read_are_errors() {
    assert!(matches!(Command::decode(&[3, 0, 0, 9]), Err(DecodeError::Newer(3))));
    assert!(matches!(Command::decode(&[1, 0]), Err(DecodeError::Damaged(_))));
    for key in ["", "?", "e1", "st-1-0", "xs\0p"] {
        assert!(matches!(ClusterState::from_records([(key, [1])]), Err(DecodeError::Record(_))));
    }
}
