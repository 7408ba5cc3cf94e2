//! A component's watermark and late tuples on its page.

use super::browser::Browser;
use super::card;
use crate::watermarks::{feed, spoiled_cluster};

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn a_components_page_shows_its_watermark_the_cause_and_the_late_tuples() {
    let cluster = spoiled_cluster();
    feed(&cluster, "2026-01-01T00:01:10Z", 30);
    let browser = Browser::start();
    browser.open(&cluster.nodes[0], "/topology/job/component/w");
    browser.sees(".tile .value", "2062-01-01T00:00:28Z\n30");
    browser.sees(".tile .note", "held back by its input from `s`");
    browser.sees(&card("Executors", "td"), "2062-01-01T00:00:28Z");
    browser.picture("watermark");
}
