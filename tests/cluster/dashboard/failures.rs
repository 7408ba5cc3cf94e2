//! What an open page shows as nodes die.

use rustix::process::Signal;

use super::browser::Browser;
use super::{WORDS, card};
use crate::harness::{Cluster, wait_until};

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn an_open_page_outlives_the_leader_its_own_node_and_the_quorum() {
    let cluster = Cluster::start(3);
    cluster.submit_yaml("words", WORDS);
    let browser = Browser::start();
    let leader = cluster.leader();
    let rest: Vec<_> = cluster.nodes.iter().filter(|it| it.address != leader.address).collect();
    let own = rest[0];
    let other = rest[1];
    browser.open(own, "/");
    browser.sees(".tiles", "3 of 3 voters up");
    browser.sees(".tiles", &leader.address);
    browser.eval("window.isSameLoad = true");

    leader.kill_host();
    wait_until("the page names a new leader", || {
        rest.iter().any(|node| browser.text(".tiles").contains(&node.address))
    });
    browser.sees(".tiles", "2 of 3 voters up");
    browser.sees(&card("Nodes", "tr:has(.badge.bad)"), &leader.address);
    browser.sees(&card("Events", "td"), "node lost");
    browser.sees(".finding", "quorum");
    browser.picture("node-lost");
    browser.click(&card("Topologies", "a"), "words");
    browser.sees_acks_rise();

    own.stop(Signal::KILL);
    browser.sees(".pulse", "Offline");
    browser.sees(".alerts", "What you see is from");
    browser.sees(&card("Bolts", "td"), "split");
    let elsewhere = browser.eval("$$('.alerts a').map((it) => it.href).join()");
    assert_eq!(elsewhere, format!("http://{}/#/topology/words", other.address));
    browser.picture("offline");

    other.stop(Signal::KILL);
    own.spawn();
    browser.sees(".pulse", "Stale");
    browser.sees(".alerts", "out of touch with a quorum");
    browser.picture("stale");

    other.spawn();
    browser.sees(".pulse", "Live");
    browser.confirm("Deactivate", &[]);
    browser.sees(".title", "inactive");
    assert_eq!(browser.text(".alerts"), "");
    assert_eq!(browser.eval("window.isSameLoad"), true);
}
