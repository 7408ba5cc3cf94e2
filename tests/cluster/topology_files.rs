//! A topology file means what it says: a run obeys it, or refuses it and writes nothing.

use serde_json::json;

use crate::harness::Sandbox;

const JOB: &str = r#"
name: job
spouts:
  - { id: in, kind: file, with: { path: in.jsonl, format: jsonl, follow: no }, outputs: [region] }
bolts:
  - { id: keep, kind: filter, input: in, with: { when: region == "${region}" } }
  - { id: out, kind: file, input: keep, with: { path: ${out} } }
"#;

const RUN: [&str; 4] = ["run", "job.yaml", "-f", "job.properties"];

fn sandbox_with(job: &str, properties: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", "{\"region\":\"north #1, east\"}\n{\"region\":\"north\"}\n");
    sandbox.write("job.yaml", job);
    sandbox.write("job.properties", properties);
    sandbox
}

#[test]
fn properties_reach_the_components_as_typed() {
    let sandbox = sandbox_with(JOB, "region=north #1, east\nout=&a,b #2.jsonl\n");
    sandbox.cli(RUN).succeeds();
    assert_eq!(sandbox.json_lines("&a,b #2.jsonl"), [json!({ "region": "north #1, east" })]);
}

#[test]
fn a_misspelt_key_stops_the_run_before_it_writes() {
    let sandbox = sandbox_with(JOB, "regoin=north\nout=out.jsonl\n");
    sandbox.cli(RUN).fails(2, "`${region}` was not filled in");
    assert!(!sandbox.path("out.jsonl").exists());
}

#[test]
fn a_sink_makes_no_folder_of_a_url_or_a_template() {
    for folder in ["gs:", "seller={seller}", "${HOME}", "~", "%Y"] {
        let sandbox = sandbox_with(JOB, &format!("region=north\nout={folder}//bucket/x\n"));
        sandbox.cli(RUN).fails(2, "option `path` of `out` is wrong");
        assert!(!sandbox.path(folder).exists());
    }
}

#[test]
fn a_sink_two_includes_down_runs() {
    let job = format!("{JOB}includes: [{{ file: a.yaml }}]");
    let sandbox = sandbox_with(&job, "region=north\nout=out.jsonl\n");
    sandbox.write("a.yaml", "includes: [{ file: b.yaml }]");
    sandbox.write("b.yaml", "bolts: [{ id: also, kind: file, input: keep, with: { path: 1.10 } }]");
    sandbox.cli(RUN).succeeds();
    assert_eq!(sandbox.json_lines("1.10"), [json!({ "region": "north" })]);
}

#[test]
fn a_shell_fills_in_the_placeholders_of_a_command() {
    let job = format!("{JOB}setup: A=${{region}}; echo ${{A}} > made");
    let sandbox = sandbox_with(&job, "region=north\nout=out.jsonl\n");
    sandbox.cli(RUN).succeeds();
    assert_eq!(sandbox.lines("made"), ["north"]);
}

#[test]
fn outputs_in_another_order_do_not_swap_the_names_of_fields() {
    let count =
        "  - { id: n, kind: count, input: in, with: { by: region }, outputs: [count, region] }";
    let sandbox = sandbox_with(&format!("{JOB}{count}"), "region=north\nout=out.jsonl\n");
    sandbox.cli(RUN).fails(2, "would rename `region` to `count`");
}
