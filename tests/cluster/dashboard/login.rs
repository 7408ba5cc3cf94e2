//! The dashboard of a cluster with a token.

use super::WORDS;
use super::browser::{Browser, ENTER};
use crate::security::guarded_node;

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn a_login_leads_to_the_link_and_the_read_only_token_changes_nothing() {
    let cluster = guarded_node(&[]);
    let node = &cluster.nodes[0];
    let browser = Browser::start();
    node.start();
    cluster.submit_yaml("words", WORDS);
    let sign_in = |token: &str| browser.fill("[name=token]", &format!("{}{ENTER}", token.trim()));

    browser.open(node, "/topology/words");
    browser.wait_until("document.activeElement.name === 'token'");
    sign_in("9b1e64c07a3d4f58b2c6e0917d5a83f4");
    browser.sees(".notice.bad", "not this cluster's token");
    browser.picture("login");

    sign_in(&cluster.read("reader"));
    browser.sees("h1", "words");
    browser.sees(".bar", "read-only");
    assert_eq!(browser.count(".heading button:disabled"), 5);
    assert_eq!(browser.count(".heading button:enabled"), 0);
    browser.reload();
    browser.sees("h1", "words");
    // Unless the user asks to stay, it ends with the tab.
    let elsewhere = browser.eval("document.cookie + location.search + localStorage.length");
    assert_eq!(elsewhere, "0");
    assert_eq!(browser.count("a[href*=logs]"), 0);
    browser.open(node, "/topology/words/worker/0");
    browser.sees("h1", "Worker 0");
    assert_eq!(browser.count(".log"), 0);
    browser.back();
    browser.open(node, "/submit");
    browser.sees(".notice", "read-only");
    browser.back();

    browser.click("button", "Sign out");
    browser.click("[name=stay]", "");
    assert_eq!(browser.eval("sessionStorage.length"), 0);
    sign_in(&cluster.read("token"));
    browser.confirm("Deactivate", &[]);
    browser.sees(".title", "inactive");
    assert_eq!(cluster.topology("words")["status"], "INACTIVE");

    // As when the cluster's token is changed under an open page.
    browser.eval("localStorage.setItem('storm.token', 'outdated')");
    browser.sees("h1", "Sign in");
    assert!(!browser.text("body").contains("split"));
}
