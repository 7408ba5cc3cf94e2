//! Exit statuses and output of commands that need no cluster.

use crate::harness::Sandbox;

#[test]
fn wrong_usage_exits_with_2() {
    let sandbox = Sandbox::new();
    sandbox.cli(["sumbit"]).fails(2, "sumbit");
    sandbox.cli(["completions", "dos"]).fails(2, "bash");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let output = sandbox.command().args(["completions", "bash"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b""[..]));
}
