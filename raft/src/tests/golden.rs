//! Bytes that released nodes store and send. If one changes, the format needs a new version.

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::*;

#[track_caller]
fn golden<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T, bytes: &str) {
    let bytes = bytes.replace(' ', "");
    assert_eq!(hex::encode(encode(&value)), bytes);
    assert_eq!(decode::<T>(&hex::decode(bytes).unwrap()).unwrap(), value);
}

const ID: LogId = LogId { term: 2, leader: 3, index: 300 };
const VOTE: Vote = Vote { term: 4, node: 5, committed: true };

fn membership() -> Membership {
    Membership { voters: vec![[3].into()], addresses: [(3, "a:1".into())].into() }
}

#[test]
fn stored_values_keep_their_bytes() {
    golden(Identity { node: 7, cluster: Some(9) }, "01 07 0109");
    golden(VOTE, "01 040501");
    golden(ID, "01 0203ac02");
    let entry = |payload| Entry { id: ID, payload };
    golden(entry(Payload::Blank), "01 0203ac02 00");
    golden(entry(Payload::Command(vec![0xff])), "01 0203ac02 01 01ff");
    golden(entry(Payload::Membership(membership())), "01 0203ac02 02 010103 010303613a31");
    let applied = Applied { last: Some(ID), membership_at: None, membership: membership() };
    golden(applied, "01 010203ac02 00 010103 010303613a31");
    let identity = Identity { node: 7, cluster: Some(9) };
    let seal = Seal { identity, vote: Some(VOTE), last: Some(ID), peers: Some(vec!["a:1".into()]) };
    golden(seal, "01 070109 01040501 010203ac02 010103613a31");
}

#[test]
fn requests_keep_their_bytes() {
    let request = |request, bytes: &str| {
        golden(Envelope { cluster: 9, from: 5, to: 6, request }, &format!("01 090506 {bytes}"));
    };
    let vote = VOTE;
    let last = Some(ID);
    let entries = vec![Entry { id: ID, payload: Payload::Blank }];
    let append =
        Request::Append { vote, previous: None, entries, committed: last, has_quorum: true };
    request(append, "00 040501 00 010203ac0200 010203ac02 01");
    let candidacy = Candidacy { vote, last, is_leadership_transfer: false };
    request(Request::PreVote(candidacy.clone()), "01 040501 010203ac02 00");
    request(Request::Vote(candidacy), "02 040501 010203ac02 00");
    let records = [(vec![1], vec![2])].into();
    let snapshot = Request::Snapshot { vote, applied: Applied::default(), records };
    request(snapshot, "03 040501 00000000 0101010102");
    request(Request::TransferLeader { vote, to: 6, last }, "04 040501 06 010203ac02");
    request(Request::ReadIndex, "05");
    request(Request::Write { command: vec![0xff], sent_at: 8 }, "06 01ff 08");
    request(Request::Ping, "07");
}

#[test]
fn responses_keep_their_bytes() {
    golden(Response::Refused("no".into()), "01 00 026e6f");
    golden(Response::Done, "01 01");
    golden(Response::AppendedUpTo(Some(ID)), "01 02 010203ac02");
    golden(Response::Conflict, "01 03");
    golden(Response::HigherVote(VOTE), "01 04 040501");
    golden(Response::Ballot { vote: VOTE, granted: true, last: None }, "01 05 040501 01 00");
    golden(Response::Installed(VOTE), "01 06 040501");
    golden(Response::ReadIndex(8), "01 07 08");
    golden(Response::Written { index: 8, reply: vec![1] }, "01 08 08 0101");
    golden(Response::Unconfirmed, "01 09");
}

#[test]
fn a_newer_format_is_refused_by_number() {
    assert!(decode::<Vote>(&[2, 4, 5, 1]).unwrap_err().to_string().contains("format 2"));
}
