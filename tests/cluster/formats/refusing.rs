//! A newer or foreign format is named, and not a byte or a permission of it changes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{LATEST, fixture, text, unpack};
use crate::harness::Sandbox;

fn survey(path: &Path) -> BTreeMap<PathBuf, (u32, i64, i64, u64)> {
    let about = fs::metadata(path).unwrap();
    let own = (path.into(), (about.mode(), about.ctime(), about.ctime_nsec(), about.len()));
    let inside = fs::read_dir(path).into_iter().flatten();
    inside.flat_map(|entry| survey(&entry.unwrap().path())).chain([own]).collect()
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, command: &[&str], cause: &str) {
    let before = survey(&sandbox.path("folder"));
    sandbox.cli(command.iter().chain(&["--data-dir", "folder"])).fails(1, cause);
    assert_eq!(survey(&sandbox.path("folder")), before);
}

#[track_caller]
fn assert_no_node_takes(sandbox: &Sandbox, cause: &str) {
    assert_refused(sandbox, &["--listen", "127.0.0.1:0"], cause);
    assert_refused(sandbox, &["restore", fixture(LATEST, "backup.tar").to_str().unwrap()], cause);
}

#[test]
fn a_newer_data_folder_is_left_alone() {
    let sandbox = Sandbox::new();
    unpack(LATEST, "data-folder.tar.gz", &sandbox.path("folder"));
    sandbox.write("folder/format", "storm-node data folder, format 99\n");
    assert_no_node_takes(&sandbox, "it has format 99");
    assert_refused(&sandbox, &["recover"], "it has format 99");
}

#[test]
fn a_folder_of_something_else_is_left_alone() {
    let cases: [(&[&str], &str); 4] = [
        (&["supervisor/localstate/1", "blobs/1/data", "workers/a/pids/1"], "Apache Storm"),
        (&["raft/raft.db"], "its `raft` is not a node's"),
        (&["format"], "its `format` is not a node's"),
        (&["checkpoints/of-a-local-run/latest.json"], "its `checkpoints` is not a node's"),
    ];
    for (files, cause) in cases {
        let sandbox = Sandbox::new();
        files.iter().for_each(|file| drop(sandbox.write(&format!("folder/{file}"), "theirs")));
        assert_no_node_takes(&sandbox, cause);
    }
}

#[test]
fn a_newer_or_foreign_checkpoint_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("topology.yaml", &text(LATEST, "source/topology.yaml"));
    sandbox.write("resources/orders.csv", "");
    let run = ["run", "topology.yaml"];
    for (latest, cause) in [(r#"{"version":99,"attempt":[]}"#, "format 99"), ("PK", "damaged")] {
        sandbox.write("folder/checkpoints/kept/latest.json", latest);
        assert_refused(&sandbox, &run, cause);
    }
    fs::remove_dir_all(sandbox.path("folder")).unwrap();
    unpack(LATEST, "data-folder.tar.gz", &sandbox.path("folder"));
    assert_refused(&sandbox, &run, "a node's data folder");
}

#[test]
fn a_newer_or_foreign_backup_restores_nothing() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("folder")).unwrap();
    let mut backup = fs::read(fixture(LATEST, "backup.tar")).unwrap();
    let key = br#""version": "#;
    let at = memchr::memmem::find(&backup, key).unwrap();
    backup[at + key.len()] = b'9';
    fs::write(sandbox.path("newer"), backup).unwrap();
    assert_refused(&sandbox, &["restore", "newer"], "it has format 9");
    let foreign = fixture(LATEST, "data-folder.tar.gz");
    assert_refused(&sandbox, &["restore", foreign.to_str().unwrap()], "not a storm-node backup");
}
