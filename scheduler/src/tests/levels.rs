//! A rehearsal of a new format level, in which nodes gain a field and assignments gain a cause.

use storm_topology::assignment::NodeId;

use super::golden::RECORDS;
use crate::stored::codec::frozen;
use crate::stored::{decode_at, encode_at};
use crate::{NodeInfo, Refusal};

/// [`crate::Node`], as a later release has it.
#[derive(Debug, Clone, PartialEq)]
struct Node {
    id: NodeId,
    info: NodeInfo,
    draining: bool,
    down_since_ms: Option<u64>,
    gpus: u32,
}

/// [`crate::Cause`], as a later release has it.
#[derive(Debug, PartialEq)]
enum Cause {
    Repair,
    Grow,
    Rebalance,
    NoRoom,
    Autoscale,
}

// In `v1.rs`, the additions are listed under `later`, and nothing else changes.
frozen! {
    level 1;
    struct Node { id: NodeId, info: NodeInfo, draining: bool, down_since_ms: Option<u64> }
        => later { gpus: u32 }
    enum Cause { Repair, Grow, Rebalance, NoRoom } => later { Autoscale }
}

// `v2.rs` is a copy with the additions.
frozen! {
    level 2;
    struct Node { id: NodeId, info: NodeInfo, draining: bool, down_since_ms: Option<u64>, gpus: u32 }
    enum Cause { Repair, Grow, Rebalance, NoRoom, Autoscale }
}

#[test]
fn a_new_field_leaves_level_1_as_it_was_and_is_stored_only_at_level_2() {
    let (_, golden) = RECORDS.iter().find(|(key, _)| key.starts_with('n')).unwrap();
    let golden = hex::decode(golden).unwrap();
    let old: Node = decode_at::<1, _>(&golden[1..]).unwrap();
    assert_eq!(old.gpus, 0);
    assert_eq!(encode_at::<1>(&old).unwrap(), golden);

    let new = Node { gpus: 4, ..old };
    assert!(matches!(encode_at::<1>(&new), Err(Refusal::Conflict(_))));
    let bytes = encode_at::<2>(&new).unwrap();
    // The real level 2 adds a byte to the info, which three bytes follow.
    let (info, rest) = golden[1..].split_at(golden.len() - 4);
    assert_eq!(bytes, [&[2], info, &[0], rest, &[4]].concat());
    assert_eq!(decode_at::<2, Node>(&bytes[1..]).unwrap(), new);
}

#[test]
fn a_new_variant_is_refused_at_level_1() {
    assert_eq!(encode_at::<1>(&Cause::NoRoom), encode_at::<1>(&crate::Cause::NoRoom));
    let refusal = encode_at::<1>(&Cause::Autoscale).unwrap_err();
    assert!(refusal.to_string().contains("upgrade every node"), "{refusal}");
    assert_eq!(encode_at::<2>(&Cause::Autoscale).unwrap(), [2, 4]);
}
