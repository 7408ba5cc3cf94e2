//! A topology's life from upload to kill, and a node's maintenance.

use super::browser::{Browser, ENTER};
use super::{WORDS, card};
use crate::harness::{Cluster, wait_until};

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn a_topology_is_uploaded_steered_and_killed_and_each_step_asks_first() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let browser = Browser::start();
    browser.open(node, "/");
    browser.sees(".empty", "No topology is running");
    browser.sees(".empty code", &format!("--cluster {}", node.address));
    browser.picture("empty");

    browser.click("a", "Submit a topology");
    let misspelt = WORDS.replace("kind: split", "kind: spilt");
    browser.choose("[name=file]", &cluster.write("misspelt.yaml", &misspelt));
    browser.fill("[name=name]", "job");
    browser.click("form button", "Submit");
    browser.sees("form .notice.bad", "topology.yaml:4");
    browser.sees("form .notice.bad", "`split`");
    browser.picture("refused");

    // Longer than a tar header holds.
    let input = format!("{}/grüße.txt", "deep".repeat(30));
    cluster.write(&format!("data/{input}"), "one two\nthree\n");
    let yaml = WORDS.replace(
        "generator, with: { records: sentences, rate: 20 }",
        &format!("file, with: {{ path: {input}, follow: true }}"),
    );
    browser.choose("[name=file]", &cluster.write("job.yaml", &yaml));
    browser.choose("[name=resources]", &cluster.path("data"));
    browser.fill("[name=config]", "topology.message.timeout.secs=17");
    browser.click("[name=inactive]", "");
    browser.click("form button", "Submit");
    browser.sees(".title", "jobinactive");
    assert_eq!(cluster.topology("job")["msgTimeout"], 17);

    browser.confirm("Activate", &[]);
    wait_until("the uploaded lines are acked", || cluster.acked("job") == 2);
    browser.click(".heading button", "Deactivate");
    browser.sees("dialog", "Deactivate job?");
    browser.click("dialog button", "Cancel");
    browser.click(".heading button", "Kill");
    browser.sees("dialog", "Kill job?");
    browser.press(ENTER);
    browser.wait_until("!$('dialog')");
    assert_eq!(cluster.topology("job")["status"], "ACTIVE");

    browser.confirm("Rebalance", &[("executors-2", "5000"), ("wait", "0")]);
    browser.sees("dialog .notice.bad", "split");
    browser.picture("rebalance");
    browser.fill("dialog [name=executors-2]", &format!("2{ENTER}"));
    browser.sees(".facts", "5 executors");
    browser.confirm("Deactivate", &[]);
    browser.sees(".title", "inactive");
    assert_eq!(cluster.topology("job")["status"], "INACTIVE");

    browser.confirm("Log level", &[]);
    browser.wait_until("!$('dialog')");
    let levels = cluster.get("topology/job/logconfig");
    assert_eq!(levels["namedLoggerLevels"]["ROOT"]["target_level"], "DEBUG");

    browser.confirm("Kill", &[("wait", "0")]);
    browser.sees(".empty", "Not found");
    browser.picture("gone");
    browser.click("a", "Logs that it left");
    browser.sees(".log", "INFO");
    browser.click(".files a", "worker");
    browser.reload();
    browser.sees(".log", "INFO");

    browser.click(".brand", "");
    browser.click(&card("Nodes", "a"), &node.address);
    browser.confirm("Drain", &[]);
    browser.sees(".title", "draining");
    assert_eq!(cluster.get("supervisor/summary")["supervisors"][0]["status"], "draining");
    browser.confirm("Undrain", &[]);
    browser.sees(".title .badge.good", "up");
}
