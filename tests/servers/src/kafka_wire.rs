//! The requests to Kafka that the `rdkafka` crate cannot make, written out in the wire protocol.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::Kafka;

/// What a grant is for, with its number in the protocol.
#[derive(Clone, Copy)]
pub enum Resource {
    Topic = 2,
    Group = 3,
    TransactionalId = 5,
}

/// What a grant allows, with its number in the protocol.
#[derive(Clone, Copy)]
pub enum Operation {
    Read = 3,
    Write = 4,
    Describe = 8,
}

impl Kafka {
    /// Lets `user` do this. The broker may take a moment to act on it.
    pub fn grant(&self, user: &str, operation: Operation, resource: Resource, name: &str) {
        const CREATE_ACLS: (i16, i16) = (30, 1);
        const LITERAL: u8 = 3;
        const ALLOW: u8 = 3;
        let body = [
            &1i32.to_be_bytes()[..],
            &[resource as u8],
            &string(name),
            &[LITERAL],
            &string(&format!("User:{user}")),
            &string("*"),
            &[operation as u8, ALLOW],
        ];
        // The error code follows the throttle time and the count of results.
        assert_eq!(self.request(CREATE_ACLS, &body.concat())[8..10], [0, 0]);
    }

    /// Writes a record to partition 0, with one header whose name may be any bytes.
    pub fn produce_with_header(&self, topic: &str, value: &[u8], name: &[u8]) {
        const PRODUCE: (i16, i16) = (0, 3);
        // Its attributes, time and offset are zero, its key is null, and it has one empty header.
        let record = short(&[&[0, 0, 0, 1], &short(value)[..], &[2], &short(name), &[0]].concat());
        // The attributes, last offset and times are zero, and there is no producer or sequence.
        let checked = [&[0; 22][..], &[0xff; 14], &1i32.to_be_bytes(), &record].concat();
        let batch = [&[0, 0, 0, 0, 2][..], &crc32c(&checked).to_be_bytes(), &checked].concat();
        let body = [
            // There is no transactional id, and all replicas must acknowledge.
            &[0xff; 4][..],
            &10_000i32.to_be_bytes(),
            &1i32.to_be_bytes(),
            &string(topic),
            &1i32.to_be_bytes(),
            &0i32.to_be_bytes(),
            &sized(&[&[0; 8][..], &sized(&batch)].concat()),
        ];
        // The error code follows the topic and the partition, each with its count.
        assert_eq!(self.request(PRODUCE, &body.concat())[14 + topic.len()..][..2], [0, 0]);
    }

    fn request(&self, (key, version): (i16, i16), body: &[u8]) -> Vec<u8> {
        let header = [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 4], &string("test")];
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.write_all(&sized(&[&header.concat(), body].concat())).unwrap();
        let mut length = [0; 4];
        stream.read_exact(&mut length).unwrap();
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut reply).unwrap();
        reply.split_off(4)
    }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

/// Puts the length in front, as a zigzag varint of one byte.
fn short(bytes: &[u8]) -> Vec<u8> {
    assert!(bytes.len() < 64);
    [&[2 * bytes.len() as u8], bytes].concat()
}

fn crc32c(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))
}
