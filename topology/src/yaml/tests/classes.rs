//! What is wrong with a Java object before any JVM sees it, and the streams of `__system`.

use super::*;
use crate::yaml::jars::{Blueprint, Built, Opened};

/// Jars on a machine with no JDK.
#[derive(Debug)]
struct NoJdk;

impl Jars for NoJdk {
    fn open(&self, _: &str) -> Option<Opened> {
        None
    }

    fn build(&self, _: &Blueprint) -> Result<Built, String> {
        Err("there is no JDK".into())
    }
}

#[test]
fn a_wrong_object_is_reported_once_and_at_its_line() {
    let bolt = |keys: &str| format!("  - {{ id: java, className: a.B, input: in, {keys} }}");
    for (line, expected) in [
        (bolt("constructorArgs: [{ ref: sise }]"), "did you mean `size`?"),
        (bolt("properties: [{ name: size }]"), "either a `value` or a `ref`"),
        (bolt("configMethods: [{ name: x, arg: [1] }]"), "did you mean `args`?"),
        (bolt("factory: of, factoryArgs: [[\"${secret:KEY}\"]]"), "only a worker fills a secret"),
        (bolt("constructorArgs: [\"${HOME}\"]"), "was not filled in"),
        (bolt("outputs: [a]"), "declares its outputs"),
        ("  - { id: java, kind: java, input: in }".into(), "name its class with `className`"),
    ] {
        let text = BASE.replace("streams:", &format!("{line}\nstreams:"));
        let text = format!("{text}components: [{{ id: size, className: a.Size }}]");
        let options = Options { jars: Some(Arc::new(NoJdk)), ..Options::default() };
        let report = load_files(&[("t.yaml", &text)], options).unwrap_err();
        let [wrong, unbuilt] = report.iter().collect::<Vec<_>>()[..] else { panic!("{report}") };
        assert!(wrong.line == Some(10) && wrong.to_string().contains(expected), "{report}");
        assert!(unbuilt.line == Some(13) && unbuilt.cause.contains("no JDK"), "{report}");
    }
}

#[test]
fn a_stream_of_ticks_needs_no_subscription() {
    let ticks = "  - { from: __system, to: out, grouping: { type: ALL, streamId: __tick } }";
    assert_eq!(spec(format!("{BASE}{ticks}")), spec(BASE));
    refused(format!("{BASE}{}", ticks.replace("__tick", "tick")), 12, "`streamId: __tick`");
}
