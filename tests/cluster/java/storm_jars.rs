//! Where Storm's own jars come from, when no Storm is installed.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;

use super::fetched;
use crate::harness::Cluster;

/// Serves the tests' Storm as a Maven repository, with one jar spoilt below `/spoilt`. Gives its URL
/// and the paths that have been asked for.
fn repository() -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let asked = Arc::new(Mutex::new(Vec::new()));
    let record = asked.clone();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let lines = BufReader::new(&connection).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap();
            let (_, name) = path.rsplit_once('/').unwrap();
            let mut jar = std::fs::read(fetched("storm/lib-worker").join(name)).unwrap();
            if path.starts_with("/spoilt/") && name.starts_with("minlog-") {
                jar.push(0);
            }
            record.lock().push(path.to_owned());
            let head = format!("HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n", jar.len());
            connection.write_all(&[head.as_bytes(), &jar].concat()).unwrap();
        }
    });
    (url, asked)
}

#[test]
#[ignore = "needs .ci/java"]
fn each_jar_is_fetched_once_and_only_with_its_pinned_checksum() {
    let cluster = Cluster::start(1);
    let (url, asked) = repository();
    let run = |flags: &[&str]| {
        let mut command = cluster.jar_command("no.such.Main");
        command.args(flags).env_remove("STORM_HOME").env("no_proxy", "127.0.0.1");
        command.env("HOME", cluster.root()).env("STORM_CACHE_DIR", "cache");
        cluster.spawn(&mut command).finish()
    };
    run(&["--storm-home", "."]).fails(2, "neither lib-worker/ nor lib/ holds a storm-client jar");
    run(&["--maven-repository", &format!("{url}/spoilt")])
        .fails(1, "com.esotericsoftware:minlog:1.3.1 has the SHA-256 checksum");
    assert_eq!(asked.lock().len(), 2);

    // Only a JVM that runs on those jars can tell that the class is missing.
    run(&["--maven-repository", &url]).fails(2, "there is no class no.such.Main");
    let asked = asked.lock();
    assert_eq!(asked.len(), 25, "all 24 are fetched, and the spoilt one again: {asked:?}");
    assert!(asked.contains(&"/org/apache/storm/storm-client/2.8.3/storm-client-2.8.3.jar".into()));
}
