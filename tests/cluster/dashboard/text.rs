//! Users' text on the pages: names, errors, keys, tuples and logs.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::TcpListener;

use super::browser::{Browser, ENTER};
use super::card;
use crate::harness::{Cluster, wait_until};

/// An id may hold nearly anything.
const ID: &str = "<img src=x onerror=alert(1)> &amp; 50% #1?";
const LINE: &str = "</td><script>alert(2)</script><i>&lt;é🌩";

const MARKUP: &str = "
config: { note: '<i>note' }
spouts:
  - { id: lines, kind: file, with: { path: $SANDBOX/in.txt, follow: true } }
  - { id: ticks, kind: generator, with: { rate: 1 } }
bolts:
  - { id: 'ID', kind: count, input: lines, parallelism: 2, with: { by: [line] } }
  - { id: print, kind: stdout, input: lines }
  - { id: complain, kind: shell, input: ticks, with: { command: [sh, -c, 'echo \"<i>broken\" >&2; exit 1'] } }
";

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn markup_stays_text_a_log_is_followed_and_searched_and_the_page_calls_only_its_node() {
    let cluster = Cluster::start(1);
    let input = File::create(cluster.path("in.txt")).unwrap();
    let append = |text: &str| writeln!(&input, "{text}").unwrap();
    cluster.submit_yaml("markup", &MARKUP.replace("ID", ID));
    let browser = Browser::start();
    let is_all_text = || assert_eq!(browser.count("main :is(img, script, i)"), 0);

    browser.open(&cluster.nodes[0], "/topology/markup");
    browser.sees(&card("Errors", "pre"), "<i>broken");
    browser.sees(".graph", ID);
    browser.sees(".finding", "bolt complain keeps crashing");
    browser.sees(".finding .command", &format!("--cluster {}", cluster.nodes[0].address));
    browser.sees("a.box.bad", "complain");
    browser.fill(&card("Configuration", "input"), "note");
    browser.sees(&card("Configuration", "td"), "<i>note");
    is_all_text();
    browser.picture("markup");

    browser.click(&card("Bolts", "a"), ID);
    browser.sees("h1", ID);
    browser.click("button", "Start sampling");
    wait_until("the line is sampled, and is a hot key", || {
        append(&[LINE; 20].join("\n"));
        ["Live tuples", "Hottest keys"]
            .iter()
            .all(|it| browser.text(&card(it, "td")).contains(LINE))
    });
    is_all_text();
    browser.fill(&card("State", "input"), "<i>a&key=b");
    browser.click("button", "Look up");
    browser.sees(&card("State", ".none"), "This key has no state.");
    append("<i>a&key=b");
    browser.sees(&card("State", "td"), "count");
    browser.picture("tuples");
    browser.click("button", "Show what it receives");
    wait_until("an input is sampled", || {
        append(LINE);
        browser.text(&card("Live tuples", "td")).contains("lines / default")
    });

    browser.click(&card("Executors", "a"), "127.0.0.1");
    browser.sees(".log", LINE);
    is_all_text();
    follows_and_searches(&browser, append);
    calls_only_its_node(&browser);
}

fn follows_and_searches(browser: &Browser, append: impl Fn(&str)) {
    append(&format!("a (Needle)\n{}first end", "hay\n".repeat(400)));
    browser.sees(".log", "first end");
    browser.wait_until("$('.log').scrollHeight - $('.log').scrollTop - $('.log').clientHeight < 8");

    // A reader who has scrolled up is left in peace.
    browser.eval("$('.log').scrollTop = 50");
    browser.sees("[aria-pressed=false]", "Follow");
    append("second end");
    browser.sees_change(".tiles");
    assert_eq!(browser.eval("$('.log').scrollTop"), 50);
    browser.click("button", "Follow");
    browser.sees(".log", "second end");

    browser.press("/");
    assert_eq!(browser.eval("document.activeElement.name"), "search");
    browser.fill("[name=search]", &format!("(needle){ENTER}"));
    browser.sees(".log mark", "(Needle)");
    browser.reload();
    browser.sees(".log mark", "(Needle)");
    assert_eq!(browser.count(".log > div"), 1);
    browser.picture("search");
}

fn calls_only_its_node(browser: &Browser) {
    let origins = "[...new Set(performance.getEntriesByType('resource').map((it) => new URL(it.name).origin))].join()";
    assert_eq!(browser.eval(origins), browser.eval("location.origin"));
    assert_eq!(browser.take_errors(), [""; 0]);

    // The policy would stop a slip in the page's own code too.
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap();
    let fetch = format!("fetch('http://{address}/', {{ mode: 'no-cors' }}).catch((it) => it.name)");
    assert_eq!(browser.eval(&fetch), "TypeError");
    other.set_nonblocking(true).unwrap();
    assert_eq!(other.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    let markup =
        "Promise.resolve().then(() => ($('main').innerHTML = '<i>')).catch((it) => it.name)";
    assert_eq!(browser.eval(markup), "TypeError");
    assert!(browser.take_errors().concat().contains("Content Security Policy"));
}
