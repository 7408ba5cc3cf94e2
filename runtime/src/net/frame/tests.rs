use proptest::collection::vec;
use proptest::prelude::*;
use storm_topology::checkpoint::Piece;
use storm_topology::layout::TaskId;
use storm_topology::metrics::FailKind;

use super::{read_slice as read, *};
use crate::checkpoint::message::{CheckpointMessage as Step, Taken, Written};
use crate::engine::acking::acks::{TreeEvent, TreeNotice};
use crate::engine::acking::ledger::Root;
use crate::engine::transport::batch::Envelope;
use crate::{Value, Values};

const ENDS: (ExecutorId, ExecutorId) = (ExecutorId(1), ExecutorId(2));

fn batch_of(tuples: &[(Vec<Value>, Vec<u64>)]) -> Frame {
    let mut batch = Batch { seed: 5, ..Batch::default() };
    for (values, roots) in tuples {
        let roots: Vec<_> = roots.iter().copied().map(Root).collect();
        let envelope = Envelope { source: 2, target: 3, stream: 4, roots: &roots };
        values.lend(|values| batch.push(envelope, values));
    }
    Frame::Channel { from: ENDS.0, to: ENDS.1, message: ChannelMessage::Batch(batch) }
}

fn tuples() -> impl Strategy<Value = Vec<(Vec<Value>, Vec<u64>)>> {
    vec((vec(crate::value::arbitrary(), 0..4), vec(0..3u64, 0..3)), 1..6)
}

#[test]
fn frames_keep_their_bytes() {
    let (from, to) = ENDS;
    let (cluster_id, topology_id) = ("c".into(), "t".into());
    let hello = Hello {
        cluster_id,
        topology_id,
        generation: Generation(7),
        attempt: AttemptId(9),
        from: 0,
        from_epoch: Epoch(8),
        to: 1,
    };
    let notices = [
        TreeEvent::failed(FailKind::Outage, "db"),
        TreeEvent::ResetTimeout,
        TreeEvent::Holding,
        TreeEvent::Moving,
    ]
    .map(|event| TreeNotice { roots: vec![Root(9)], task: TaskId(3), event });
    let own = Watermark { time: Timestamp::from_unix_micros(3), flow: Flow::Idle };
    let watermark = Marks { own, for_readers: vec![(4, Watermark::default())] };
    let taken = Taken { declined: Some("no".into()), finished: true, needs_input: true };
    let (component, state, file) = ("c".into(), "s".into(), "f".into());
    let pieces = vec![Piece { component, state, groups: (1, 2), file, written: 6, segment: None }];
    let written = Written { pieces, letters: Vec::new(), state_bytes: 5, written_bytes: 4 };
    let golden = [
        (Frame::Hello(hello), "534e0201090000006ae58bdbd01a585e016301740709000801"),
        (Frame::Refusal("no".into()), "534e0202030000006839b4cb4f6b58ea026e6f"),
        (
            batch_of(&[(vec!["hi".into(), 1.into()], vec![9])]),
            "534e02033d000000b27318379f3126c4010205010010020003000400000001000000010000000809\
             00000000000000180600000000000000020000000200000001000000000000000002686900",
        ),
        (
            Frame::Channel { from, to, message: ChannelMessage::End { for_good: true } },
            "534e0204030000007f87f6c1675986da010201",
        ),
        (
            Frame::Channel { from, to, message: ChannelMessage::Barrier(7) },
            "534e020a03000000c7808189cc3bd7d3010207",
        ),
        (
            Frame::Channel { from, to, message: ChannelMessage::Watermark(watermark) },
            "534e020b09000000b4b4830c96ddddeb010201060201040000",
        ),
        (
            Frame::Checkpoint(Step::Begin { number: 7, settle: true }),
            "534e020c030000002b5f44a43d61f6ca000701",
        ),
        (
            Frame::Checkpoint(Step::Taken(7, taken)),
            "534e020c08000000c82fa6a538eea537010701026e6f0101",
        ),
        (Frame::Checkpoint(Step::Write(7)), "534e020c02000000eb68b63e8e8b6c500207"),
        (
            Frame::Checkpoint(Step::Written(7, written)),
            "534e020c10000000dfeeb343bc59628b03070101630173010201660600000504",
        ),
        (
            Frame::Checkpoint(Step::Committed { number: 7, confirm: true, dead_letter_bytes: 7 }),
            "534e020c040000002becded7e52ded7d04070107",
        ),
        (Frame::Checkpoint(Step::Confirmed(7)), "534e020c0200000010b2210c549869900507"),
        (Frame::Checkpoint(Step::Hurry), "534e020c0100000054c6a241ca1f636e06"),
        (Frame::Checkpoint(Step::Closed), "534e020c01000000fd526a602cc0030407"),
        (
            Frame::Credit { from, to, credit: Credit { tuples: 3, bytes: 4, window: 5 } },
            "534e0205050000005a94324c318b22e60102030405",
        ),
        (
            Frame::Acks { to, acks: Acks { edges: vec![[9, 6]], notices: notices.into() } },
            "534e02062b0000003e524710bb79e43b020401090300030264620000000001090301010903020109\
             03031009000000000000000600000000000000",
        ),
        (
            Frame::Bulletin(Bulletin::Request { reader: TaskId(1), author: TaskId(2) }),
            "534e020d03000000c58858ee98524232000102",
        ),
        (
            Frame::Bulletin(Bulletin::Answer {
                reader: TaskId(1),
                author: TaskId(2),
                numbers: vec![9],
            }),
            "534e020d0500000064aaeaf1506d9a370101020109",
        ),
        (Frame::Lost, "534e020700000000d658744206b44210"),
        (Frame::Ping, "534e020800000000b4d878909f8d648e"),
        (Frame::Goodbye, "534e02090000000056f6c556d375fa30"),
    ];
    for (frame, bytes) in golden {
        assert_eq!(hex::encode(frame.encode()), bytes);
        assert_eq!(read(&hex::decode(bytes).unwrap()).unwrap(), frame);
    }
}

#[test]
fn an_oversized_frame_is_refused_from_its_header_alone() {
    let mut header = Frame::Ping.encode();
    header[4..8].copy_from_slice(&(MAX_FRAME_BYTES as u32 + 1).to_le_bytes());
    let error = read(&header).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[test]
fn a_list_of_checkpoint_files_may_fill_a_frame_and_no_more() {
    let list = |bytes| {
        let (component, state, file) = ("c".into(), "s".into(), "f".repeat(bytes));
        let pieces =
            vec![Piece { component, state, groups: (1, 2), file, written: 6, segment: None }];
        Frame::Checkpoint(Step::Written(1, Written { pieces, ..Written::default() }))
    };
    // The length of so long a name takes three bytes more than that of an empty one.
    let room = (17 << 20) - (list(0).encode().len() - HEADER_BYTES) - 3;
    let full = list(room);
    assert!(read(&full.encode()).is_ok_and(|frame| frame == full));
    let error = read(&list(room + 1).encode()).map(drop).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn tuples_cross_the_wire_unharmed(tuples in tuples()) {
        let frame = read(&batch_of(&tuples).encode()).unwrap();
        let Frame::Channel { message: ChannelMessage::Batch(batch), .. } = frame else {
            panic!("a batch became another frame");
        };
        let (values, roots): (Vec<_>, Vec<_>) = tuples.into_iter().unzip();
        prop_assert!(batch.values_are_sound());
        let read: Vec<Value> = batch.slots.iter().map(|slot| batch.value(slot).into()).collect();
        prop_assert_eq!(read, values.concat());
        let mut rest = &batch.roots[..];
        let read: Vec<Vec<u64>> = batch.runs.iter().flat_map(|run| {
            let own = rest.split_off(..run.roots as usize).unwrap();
            vec![own.iter().map(|root| root.0).collect(); run.tuples as usize]
        }).collect();
        prop_assert_eq!(read, roots);
    }

    #[test]
    fn any_flipped_bit_or_cut_is_noticed(
        tuples in tuples(),
        at: prop::sample::Index,
        bit in 0..8u8,
    ) {
        let mut bytes = batch_of(&tuples).encode();
        let at = at.index(bytes.len());
        prop_assert!(read(&bytes[..at]).is_err());
        bytes[at] ^= 1u8 << bit;
        prop_assert!(read(&bytes).is_err());
    }

    /// A sound checksum proves nothing about a peer that makes its own.
    #[test]
    fn what_is_accepted_from_a_lying_peer_can_be_read_and_printed(
        tuples in tuples(),
        lies in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut payload = batch_of(&tuples).encode().split_off(HEADER_BYTES);
        for (at, byte) in lies {
            *at.get_mut(&mut payload) = byte;
        }
        for frame in (0..12).filter_map(|kind| Frame::decode(kind, &payload)) {
            let Frame::Channel { message: ChannelMessage::Batch(batch), .. } = frame else { continue };
            for slot in batch.slots.iter().filter(|_| batch.values_are_sound()) {
                let json = batch.value(slot).to_string();
                let parsed = serde_json::from_str::<&serde_json::value::RawValue>(&json);
                prop_assert!(parsed.is_ok(), "{}", json);
            }
        }
    }
}
