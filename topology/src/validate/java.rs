//! Checks what a topology with Java components cannot have, and that its JVM fits in its worker.

use serde_json::Value;

use crate::config::WORKER_MEMORY_LIMIT_MB;
use crate::java::{CHILDOPTS, GC_CHILDOPTS, WORKER_CHILDOPTS, WORKER_GC_CHILDOPTS, stated_heap};
use crate::problem::{Path, Problem, Problems, quote};
use crate::spec::{Guarantee, TopologySpec};

/// The least that a JVM and its worker take beside the heap.
const MIN_OFF_HEAP_MB: u64 = 192;

/// Storm's keys that ask for what storm-node lacks, with the reason and what to do.
const REFUSED: [(&str, &str, &str); 2] = [
    ("topology.blobstore.map", "there is no blob store", "put the files in the jar's `resources/`"),
    (
        "topology.auto-credentials",
        "no Kerberos tickets or other credentials are taken from a client",
        "give the nodes a keytab or a secret, and name it in the config",
    ),
];

pub(super) fn check(spec: &TopologySpec, problems: &mut Problems) {
    let Some(hosted) = spec.components.iter().find(|it| it.is_hosted()) else { return };
    if spec.guarantee == Guarantee::ExactlyOnce {
        problems.error(
            Path::of("guarantee"),
            format!("`exactly-once` cannot roll the Java component {} back", quote(&hosted.id)),
            "use `at-least-once`, with Trident for exact totals",
        );
    }
    for (key, reason, advice) in REFUSED {
        if spec.config.get(key).is_some_and(|value| !is_empty(value)) {
            let cause = format!("config key `{key}` is set, but {reason}");
            problems.error(Path::of("config").key(key), cause, advice);
        }
    }
    for key in [WORKER_CHILDOPTS, CHILDOPTS, WORKER_GC_CHILDOPTS, GC_CHILDOPTS] {
        if spec.config.get(key).is_some_and(|value| !is_options(value)) {
            let cause = format!("config key `{key}` must be text or a list of texts");
            problems.error(Path::of("config").key(key), cause, "write it as `-Xmx1g -Dkey=value`");
        }
    }
    check_memory(spec, problems);
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        other => other.is_null(),
    }
}

fn is_options(value: &Value) -> bool {
    let is_option = |value: &Value| value.as_str().is_some_and(|text| !text.contains('\0'));
    match value {
        Value::Array(items) => items.iter().all(is_option),
        other => other.is_null() || is_option(other),
    }
}

fn check_memory(spec: &TopologySpec, problems: &mut Problems) {
    let limit = u64::from(spec.settings().worker_memory_limit_mb.unwrap_or_default());
    let path = Path::of("config").key(WORKER_MEMORY_LIMIT_MB);
    match stated_heap(&spec.config) {
        Some((key, heap)) if heap.saturating_add(MIN_OFF_HEAP_MB) > limit => {
            let cause = format!(
                "`{key}` lets the heap grow to {heap} MB, and a worker is killed at {limit} MB \
                 (`{WORKER_MEMORY_LIMIT_MB}`)"
            );
            let advice = format!(
                "a JVM takes at least {MIN_OFF_HEAP_MB} MB beside its heap: raise the limit or \
                 remove it, or shrink the heap"
            );
            problems.push(match heap >= limit {
                true => Problem::error(path, cause, advice),
                false => Problem::warning(path, cause, advice),
            });
        }
        None if limit < 2 * MIN_OFF_HEAP_MB => problems.error(
            path,
            format!("`{WORKER_MEMORY_LIMIT_MB}` is {limit}, which is too little for a JVM"),
            format!("raise it to {} or more", 2 * MIN_OFF_HEAP_MB),
        ),
        _ => {}
    }
}
