//! The command line and the REST API are as `surface/` shows them, so that a change shows in review.

use std::path::Path;

use crate::harness::{Cluster, Sandbox};

#[track_caller]
fn assert_is_snapshot(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("surface").join(name);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap_or_default();
    let change = committed.lines().zip(text.lines()).find(|(old, new)| old != new);
    assert!(
        committed == text,
        "surface/{name} is out of date, from {change:?}: run `surface/update`"
    );
}

#[test]
fn the_help_of_every_command_is_as_committed() {
    let sandbox = Sandbox::new();
    let help = |command: Option<&str>| {
        let mut run = sandbox.command();
        // Help shows the value of a variable that is set.
        run.env_remove("STORM_CLUSTER").args(command).arg("--help");
        let text = sandbox.spawn(&mut run).finish().succeeds();
        text.lines().map(|line| format!("{}\n", line.trim_end())).collect::<String>()
    };
    let mut text = help(None);
    let listed = text.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").map(String::from).collect();
    assert!(names.len() > 20);
    for name in names {
        text += &format!("\n==== {name}\n\n{}", help(Some(&name)));
    }
    assert_is_snapshot("cli.txt", &text);
}

#[test]
fn the_openapi_document_is_as_committed() {
    assert_is_snapshot("openapi.json", &format!("{:#}\n", Cluster::start(1).get("openapi.json")));
}
