//! What can be seen on the network. Nodes listen on one loopback address and advertise another,
//! where a relay records all that commands, nodes and workers send each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use super::holds;
use crate::harness::{Cluster, items, wait_for, wait_until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wordcount/topology.yaml");
const LINES: u64 = 2000;
/// A tuple, a command's request, a node's request and a topology's name.
const TELLTALES: [&str; 4] = ["marmalade", "POST /api/v1/topology", "/peer/v1/raft", "wordcount"];

type Capture = Arc<Mutex<Vec<u8>>>;

/// Forwards a port of `host` to the same one of 127.0.0.1.
fn relay(runtime: &Runtime, host: &str, port: u16, capture: &Capture) {
    let listener = runtime.block_on(TcpListener::bind((host, port))).unwrap();
    let capture = capture.clone();
    runtime.spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let Ok(far) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
            let near = near.into_split();
            let far = far.into_split();
            tokio::spawn(copy(near.0, far.1, capture.clone()));
            tokio::spawn(copy(far.0, near.1, capture.clone()));
        }
    });
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, capture: Capture) {
    let mut chunk = vec![0; 1 << 16];
    let _ = to.as_ref().set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut chunk).await {
        capture.lock().extend(&chunk[..count]);
        if to.write_all(&chunk[..count]).await.is_err() {
            return;
        }
    }
}

/// Counts words on two nodes, checks the totals, and gives the bytes that passed.
fn count_through_relay(cluster: &mut Cluster) -> Vec<u8> {
    // Workers' ports come free between tests, so each relay has an address of its own.
    let host = format!("127.{}.{}.2", fastrand::u8(1..), fastrand::u8(..));
    let runtime = Runtime::new().unwrap();
    let capture = Capture::default();
    let mut relayed = Vec::<String>::new();
    for _ in 0..2 {
        let node = cluster.add_node(&[]);
        let port = node.address.rsplit_once(':').unwrap().1.parse().unwrap();
        relay(&runtime, &host, port, &capture);
        node.flags = vec![format!("--advertise={host}:{port}")];
        node.flags.extend(relayed.first().map(|first| format!("--join={first}")));
        relayed.push(format!("{host}:{port}"));
        node.start();
    }
    let text: String = (0..LINES).map(|line| format!("marmalade{} toast\n", line % 100)).collect();
    cluster.write("texts/book.txt", &text);
    cluster.cli(["submit", EXAMPLE, "--resources", "texts", "--cluster", &relayed[1]]).succeeds();
    let workers = wait_for("three workers are placed", || {
        Some(items(&cluster.topology("wordcount")["workers"]).to_vec()).filter(|it| it.len() == 3)
    });
    for worker in workers {
        relay(&runtime, &host, worker["port"].as_u64().unwrap() as u16, &capture);
    }

    let mut expected = BTreeMap::new();
    text.split_whitespace().for_each(|word| *expected.entry(word.to_owned()).or_default() += 1);
    wait_until("every line is acked", || cluster.acked("wordcount") == LINES);
    wait_until("the totals are right", || {
        let files = (0..2).map(|node| format!("node{node}/output/wordcount/counts.jsonl"));
        let totals: BTreeMap<String, u64> = (files.flat_map(|file| cluster.json_lines(&file)))
            .map(|row| (row["word"].as_str().unwrap().into(), row["count"].as_u64().unwrap()))
            .collect();
        totals == expected
    });
    capture.lock().clone()
}

#[test]
fn with_a_token_a_word_count_shows_no_plain_text_on_the_network() {
    let mut cluster = Cluster::with_token();
    let bytes = count_through_relay(&mut cluster);
    for text in TELLTALES.into_iter().chain(["HTTP/1.1", cluster.read("token").trim()]) {
        assert!(!holds(&bytes, text), "{text} is there to be read");
    }
}

/// Without this, the test above could pass by seeing nothing.
#[test]
fn without_a_token_the_same_relay_reads_everything() {
    let bytes = count_through_relay(&mut Cluster::empty());
    for text in TELLTALES {
        assert!(holds(&bytes, text), "{text} did not pass the relay");
    }
}
