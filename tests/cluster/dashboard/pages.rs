//! Every page and its link, by pointer and by keyboard, wide and narrow, small and large.

use serde_json::json;

use super::browser::{Browser, ENTER, ESCAPE, HOME, TAB};
use super::{WORDS, card};
use crate::harness::{Cluster, wait_until};

const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn every_page_has_a_link_and_works_by_keyboard_in_the_dark_and_on_a_phone() {
    let cluster = Cluster::start(1);
    cluster.submit_yaml("words", WORDS);
    let node = &cluster.nodes[0];
    let browser = Browser::start();
    // The same view comes back from its link alone, and fits a phone.
    let arrives = |name: &str, selector: &str, text: &str| {
        browser.sees(selector, text);
        browser.picture(name);
        browser.resize(360, 740);
        browser.reload();
        browser.sees(selector, text);
        browser.picture(&format!("{name}-narrow"));
        assert_eq!(browser.eval(FITS), true, "{name}");
        let is_whole = "$$('.tile > *').every((it) => it.scrollWidth <= it.clientWidth)";
        assert_eq!(browser.eval(is_whole), true, "{name}");
        browser.resize(1440, 900);
    };

    browser.open(node, "/");
    arrives("cluster", &card("Nodes", "td"), "leader");
    browser.click(&card("Nodes", "a"), &node.address);
    arrives("node", &card("Workers", "td"), "words");
    browser.click(&card("Workers", "a"), "worker 0");
    arrives("worker", &card("Executors", "td"), "split");
    browser.click("a", "All logs");
    arrives("logs", ".files [aria-current]", "worker");

    browser.click(".bar a", "words");
    browser.wait_until("$$('.rate text:not(.grouping)').filter((it) => parseFloat(it.textContent) > 0).length === 2");
    browser.sees(".graph", "fields");
    browser.sees(".chart h2", "Throughput\nLatency\nFails");
    browser.sees(".chart h2", "Checkpoints");
    browser.wait_until("$('.chart .curve').getBBox().width > 0");
    browser.click(".segments a", "3h");
    arrives("topology", ".segments [aria-current]", "3h");
    browser.click("a.box", "count");
    arrives("component", &card("Inputs", "td"), "split");
    assert_eq!(browser.eval("location.hash"), "#/topology/words/component/count?window=10800");

    for link in ["/topology/nothing", "/topology/words/component/x", "/node/x", "/no/such/%page"] {
        browser.open(node, "/submit");
        browser.sees("h1", "Submit");
        browser.open(node, link);
        browser.sees(".empty", "Not found");
    }

    by_keyboard(&browser);
    in_the_dark(&browser);
}

fn by_keyboard(browser: &Browser) {
    let tab_to = |selector: &str| {
        let is_there = format!("document.activeElement.matches({})", json!(selector));
        let reached = (0..40).any(|_| {
            browser.press(TAB);
            browser.eval(&is_there) == true
        });
        assert!(reached, "Tab does not reach {selector}");
    };
    browser.press("c");
    browser.sees(&card("Topologies", "a"), "words");
    tab_to(&card("Topologies", "a"));
    browser.press(ENTER);
    browser.sees(".chart", "Throughput");

    tab_to("button.danger");
    browser.press(ENTER);
    browser.sees("dialog", "Kill words?");
    browser.press(ESCAPE);
    browser.wait_until("!$('dialog') && document.activeElement.matches('button.danger')");

    tab_to(".plot");
    browser.press(HOME);
    browser.wait_until("document.activeElement.ariaValueNow === '0'");
    browser.press("4");
    browser.sees(".segments [aria-current]", "All time");
    browser.eval("$('main').focus()");
    tab_to("a.box");
    browser.press(ENTER);
    browser.sees("h1", "lines");
    browser.press("u");
    browser.sees("h1", "words");
    browser.press("p");
    browser.sees(".pulse", "Paused");
    browser.press("p");
    browser.sees(".pulse", "Live");
    browser.press("?");
    browser.sees("dialog", "Keyboard shortcuts");
    browser.press(ESCAPE);
}

fn in_the_dark(browser: &Browser) {
    let is_dark = || {
        let red =
            browser.eval("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))");
        red.as_u64().unwrap() < 128
    };
    assert!(!is_dark());
    browser.prefer("dark");
    assert!(is_dark());
    browser.picture("dark");
    browser.click("[title='Light or dark']", "");
    browser.reload();
    assert!(!is_dark());
}

/// A spout and seven chains of seven bolts, with ten executors each.
fn large() -> String {
    let mut yaml = String::from(
        "spouts: [{ id: source, kind: generator, parallelism: 10, with: { rate: 2 } }]\nbolts:\n",
    );
    for (chain, step) in (0..7).flat_map(|chain| (0..7).map(move |step| (chain, step))) {
        let input = if step == 0 { "source".into() } else { format!("step-{chain}-{}", step - 1) };
        yaml += &format!(
            "  - {{ id: step-{chain}-{step}, kind: filter, input: {input}, parallelism: 10, with: {{ when: n >= 0 }} }}\n"
        );
    }
    yaml
}

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn fifty_components_stay_readable_and_an_update_disturbs_nothing() {
    let cluster = Cluster::start(1);
    cluster.submit_yaml("large", &large());
    let browser = Browser::start();
    browser.open(&cluster.nodes[0], "/topology/large");
    browser.sees(".facts", "500 executors");
    browser.wait_until("$$('a.box').length === 50");
    let boxes = "$$('.box .frame').map((it) => it.getBoundingClientRect())";
    let overlaps = format!(
        "{boxes}.some((a, index, all) => all.slice(index + 1).some((b) =>
            a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom))"
    );
    assert_eq!(browser.eval(&overlaps), false);
    let smallest_id = "Math.min(...$$('.box .id').map((it) => it.getBoundingClientRect().height))";
    assert!(browser.eval(smallest_id).as_f64().unwrap() >= 10.0);
    assert_eq!(browser.eval(FITS), true);
    browser.picture("large");

    let rows = card("Executors", "tbody tr");
    let filter = card("Executors", "input");
    assert_eq!((browser.count(&card("Bolts", "tbody tr")), browser.count(&rows)), (49, 10));
    browser.click("button.more", "Show all 500");
    wait_until("every executor is listed", || browser.count(&rows) == 500);
    browser.fill(&filter, "step-3-");
    wait_until("one chain's executors are listed", || browser.count(&rows) == 70);

    // On a narrow screen the graph and the tables scroll sideways too.
    browser.resize(700, 900);
    browser.click(&card("Executors", "th button"), "Executed");
    browser.click(&filter, "");
    browser.eval("$$('.scroll').forEach((it) => (it.scrollLeft = 40))");
    let place = "[Math.round(document.activeElement.getBoundingClientRect().top), document.activeElement.ariaLabel,
        document.activeElement.value, $('.graph').scrollLeft, $('[aria-label=Executors] .scroll').scrollLeft]";
    let before = browser.eval(place);
    assert_eq!(before, json!([before[0], "Filter Executors", "step-3-", 40, 40]));
    browser.sees_acks_rise();
    browser.sees_change(".facts");
    assert_eq!(browser.eval(place), before);
    assert_eq!(browser.count(&rows), 70);
}
