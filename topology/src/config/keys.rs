//! The config keys that storm-node knows: their types, their ranges, and where they may be set.
//!
//! Any other key passes through to components untouched.

use serde_json::Value;

use super::*;
use crate::java;
use crate::problem::{Path, Problem, Problems, nearest, quote};
use crate::secrets::passwords;

const YEAR_SECS: u64 = 365 * 24 * 3600;
const JSON_SERIALIZER: &str = "org.apache.storm.multilang.JsonSerializer";
const SERIALIZER: &str = "topology.multilang.serializer";

#[derive(Clone, Copy)]
enum Type {
    /// A whole number from the first bound to the second, both included.
    Whole(u64, u64),
    Flag,
    Text,
    Texts,
    Environment,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Topology,
    Component,
}

const KEYS: &[(&str, Type, Scope)] = &[
    (NAME, Type::Text, Scope::Topology),
    (WORKERS, Type::Whole(1, MAX_WORKERS as u64), Scope::Topology),
    (ACKER_EXECUTORS, Type::Whole(0, i32::MAX as u64), Scope::Topology),
    (TASKS, Type::Whole(1, crate::layout::MAX_TASKS as u64), Scope::Component),
    (MAX_TASK_PARALLELISM, Type::Whole(1, i32::MAX as u64), Scope::Component),
    (MAX_SPOUT_PENDING, Type::Whole(1, MAX_PENDING_LIMIT as u64), Scope::Component),
    (MESSAGE_TIMEOUT_SECS, Type::Whole(1, YEAR_SECS), Scope::Topology),
    (ENABLE_MESSAGE_TIMEOUTS, Type::Flag, Scope::Topology),
    (TICK_FREQ_SECS, Type::Whole(1, YEAR_SECS), Scope::Component),
    (DEBUG, Type::Flag, Scope::Component),
    (DISABLE_LOADAWARE, Type::Flag, Scope::Topology),
    (MAX_RETRIES, Type::Whole(0, u32::MAX as u64), Scope::Component),
    (KEY_GROUPS, Type::Whole(1, MAX_KEY_GROUPS as u64), Scope::Topology),
    (FLUSH_INTERVAL_MICROS, Type::Whole(0, 1_000_000), Scope::Component),
    (EXECUTOR_HANG_SECS, Type::Whole(0, YEAR_SECS), Scope::Component),
    (WORKER_MEMORY_LIMIT_MB, Type::Whole(16, 1 << 24), Scope::Topology),
    (ENVIRONMENT, Type::Environment, Scope::Topology),
    (SUBPROCESS_TIMEOUT_SECS, Type::Whole(1, YEAR_SECS), Scope::Component),
    (SUPERVISOR_WORKER_TIMEOUT_SECS, Type::Whole(1, YEAR_SECS), Scope::Topology),
    (WORKER_START_TIMEOUT_SECS, Type::Whole(1, YEAR_SECS), Scope::Topology),
    (SETUP_TIMEOUT_SECS, Type::Whole(1, YEAR_SECS), Scope::Topology),
    (SHELLBOLT_MAX_PENDING, Type::Whole(1, 1 << 20), Scope::Component),
    (CHECKPOINT_INTERVAL_MS, Type::Whole(10, 3_600_000), Scope::Topology),
    (CHECKPOINT_TIMEOUT_SECS, Type::Whole(1, YEAR_SECS), Scope::Component),
    (MAX_FAILING_SECS, Type::Whole(1, YEAR_SECS), Scope::Component),
    (DEAD_LETTERS_LIMIT_MB, Type::Whole(1, 4096), Scope::Topology),
    (MAX_UNCOMMITTED_SECS, Type::Whole(1, YEAR_SECS), Scope::Topology),
    (WORKER_STATE_LIMIT_MB, Type::Whole(1, 1 << 24), Scope::Topology),
    (COMBINE, Type::Flag, Scope::Component),
    (CHAINING, Type::Flag, Scope::Component),
    (PUBLIC_METRICS, Type::Texts, Scope::Topology),
    (SERIALIZER, Type::Text, Scope::Topology),
];

const JVM: &str = "it tunes the JVM";
const JAVA: &str = "only Java components use it";
const QUEUES: &str = "queues and batches size themselves";
const SCHEDULER: &str = "placement goes by slots and labels";

/// Storm's keys that have no effect here, with the reason. `*` stands for any text.
const IGNORED: &[(&str, &str)] = &[
    ("*childopts", JVM),
    ("*.kryo.*", JVM),
    ("topology.classpath*", JVM),
    ("topology.fall.back.on.java.serialization", JVM),
    ("java.library.path", JVM),
    ("worker.heap.*", JVM),
    ("topology.worker.max.heap.size.mb", JVM),
    ("topology.*.wait.*", QUEUES),
    ("topology.backpressure.*", QUEUES),
    ("topology.disruptor.*", QUEUES),
    ("topology.executor.*.buffer.size", QUEUES),
    ("topology.transfer.*", QUEUES),
    ("topology.producer.batch.size", QUEUES),
    ("storm.messaging.*", QUEUES),
    ("topology.component.resources.*", SCHEDULER),
    ("topology.component.cpu.*", SCHEDULER),
    ("topology.ras.*", SCHEDULER),
    ("topology.scheduler.strategy", SCHEDULER),
    ("topology.priority", SCHEDULER),
    ("topology.trident.*", JAVA),
    ("*.zookeeper.*", "there is no ZooKeeper"),
    ("topology.stats.sample.rate", "counters are exact"),
    ("topology.eventlogger.executors", "there is no event logger"),
    ("topology.metrics.*", "metrics are read over REST"),
    ("topology.max.error.report.per.interval", "each component keeps its latest errors"),
    ("topology.error.throttle.interval.secs", "each component keeps its latest errors"),
    ("topology.bolts.*", "it configures Storm's windowed bolts"),
    ("topology.state.*", "it configures Storm's stateful bolts"),
    ("topology.auto-credentials", JAVA),
    ("topology.tuple.serializer", JAVA),
    ("topology.multilang.log.handler", JAVA),
    ("topology.isolate.machines", SCHEDULER),
    ("topology.builtin.metrics.bucket.size.secs", "metrics are read over REST"),
    ("topology.batch.flush.interval.millis", QUEUES),
    ("topology.executor.overflow.limit", QUEUES),
    ("topology.worker.shared.thread.pool.size", JVM),
];

/// Those of the keys above and below that do have an effect in a topology with Java components.
const FOR_JAVA: &[&str] = &[
    java::WORKER_CHILDOPTS,
    java::CHILDOPTS,
    java::WORKER_GC_CHILDOPTS,
    java::GC_CHILDOPTS,
    java::HEAP_MB,
    java::LIBRARY_PATH,
    "*.kryo.*",
    "topology.auto.task.hooks",
    "topology.bolts.*",
    "topology.builtin.metrics.bucket.size.secs",
    "topology.classpath*",
    "topology.fall.back.on.java.serialization",
    "topology.metrics.*",
    "topology.multilang.*",
    "topology.state.*",
    "topology.trident.*",
    "topology.tuple.serializer",
    "topology.worker.shared.thread.pool.size",
    "transactional.zookeeper.root",
    // These two are refused, unless they are empty.
    "topology.auto-credentials",
    "topology.blobstore.map",
];

/// Keys with no effect whose job a topology may depend on, with the reason and what to do.
const MISSED: &[(&str, &str, &str)] = &[
    ("topology.blobstore.map", "there is no blob store", "put the files in `resources/`"),
    ("topology.auto.task.hooks", JAVA, "move the hooks' work into the components"),
    ("topology.users", "there are no user accounts", "limit access with the cluster's token"),
];

fn known(key: &str) -> Option<(Type, Scope)> {
    KEYS.iter().find(|(name, ..)| *name == key).map(|&(_, kind, scope)| (kind, scope))
}

pub fn is_known(key: &str) -> bool {
    known(key).is_some()
}

/// Whether `key` takes effect in one component's config.
pub fn applies_to_component(key: &str) -> bool {
    known(key).is_none_or(|(_, scope)| scope == Scope::Component)
}

/// Each known key, and in words what it takes.
pub fn described_keys() -> impl Iterator<Item = (&'static str, String)> {
    KEYS.iter().filter_map(|&(key, kind, _)| {
        Some((key, mismatch(kind, &Value::Array(vec![Value::Null]))?))
    })
}

/// Why `key`, one of Storm's, has no effect here.
pub fn why_ignored(key: &str) -> Option<&'static str> {
    let missed = MISSED.iter().map(|&(name, reason, _)| (name, reason));
    let mut all = IGNORED.iter().copied().chain(missed);
    all.find(|(pattern, _)| matches(pattern, key)).map(|(_, reason)| reason)
}

/// Whether `key` fits `pattern`, in which `*` stands for any text.
pub fn matches(pattern: &str, key: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == key };
    let (middle, end) = pattern.split_once('*').unwrap_or(("", pattern));
    let between = key.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between.is_some_and(|between| between.contains(middle))
}

/// Gives known keys their type where the meaning is plain: `"3"` and `3.0` become `3`.
pub fn normalize(config: &mut Config) {
    for (key, value) in config {
        let typed = match (known(key), &mut *value) {
            (Some((Type::Whole(..), _)), value) => whole(value).map(Value::from),
            (Some((Type::Flag, _)), Value::String(text)) => flag(text).map(Value::from),
            (Some((Type::Environment, _)), Value::Object(variables)) => {
                for value in variables.values_mut().filter(|v| v.is_number() || v.is_boolean()) {
                    *value = value.to_string().into();
                }
                None
            }
            _ => None,
        };
        if let Some(typed) = typed {
            *value = typed;
        }
    }
}

/// Reads a whole number, however it was written.
pub(crate) fn whole(value: &Value) -> Option<u64> {
    let exact = |n: f64| (n.fract() == 0.0 && (0.0..9e15).contains(&n)).then_some(n as u64);
    match value {
        Value::String(text) => text.trim().parse().ok(),
        _ => value.as_u64().or_else(|| exact(value.as_f64()?)),
    }
}

/// Reads a boolean in any spelling of YAML 1.1, which Storm reads.
pub fn flag(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Checks the config at `path`: the topology's, or that of the component named `owner`.
pub(crate) fn check(
    config: &Config,
    path: &Path,
    owner: Option<&str>,
    has_java: bool,
    problems: &mut Problems,
) {
    let is_for_java = |key: &str, value: &Value| {
        // Java's way to ask for no limit is the largest number.
        let is_unlimited = value.as_u64().is_some_and(|it| it > MAX_PENDING_LIMIT.into());
        FOR_JAVA.iter().any(|pattern| matches(pattern, key))
            || (key == MAX_SPOUT_PENDING && is_unlimited)
    };
    for (key, value) in config.iter().filter(|(key, value)| !has_java || !is_for_java(key, value)) {
        let path = path.key(key);
        let name = match owner {
            Some(owner) => format!("config key {} of {}", quote(key), quote(owner)),
            None => format!("config key {}", quote(key)),
        };
        if let Some((kind, scope)) = known(key) {
            if let Some(wanted) = mismatch(kind, value) {
                let cause = format!("{name} must be {wanted}, not {}", describe(value));
                problems.error(path, cause, format!("set it to {wanted}, or remove it"));
            } else if key == SERIALIZER && value.as_str().is_some_and(|s| s != JSON_SERIALIZER) {
                let cause = format!("{name} asks for a multilang format other than JSON");
                problems.error(path, cause, "remove it, and let the components speak JSON");
            } else if owner.is_some() && scope == Scope::Topology {
                let cause = format!("{name} is ignored: it applies only to a whole topology");
                problems.push(Problem::warning(path, cause, "move it to the topology's `config`"));
            }
        } else if let Some(reason) = why_ignored(key) {
            let cause = format!("{name} is ignored: {reason}");
            problems.push(match MISSED.iter().find(|(name, ..)| name == key) {
                Some((.., advice)) => Problem::warning(path, cause, *advice),
                None => Problem::note(path, cause, "components still see it; it can be removed"),
            });
        } else if names_guarantee(key, value) {
            let cause = format!("{name} does not set the topology's guarantee");
            problems.error(path, cause, "set `guarantee` at the top level, beside `name`");
        } else if let Some(near) = near_miss(key, value) {
            let cause = format!("{name} means nothing to storm-node, and only components see it");
            problems.push(Problem::warning(path, cause, format!("did you mean {}?", quote(near))));
        }
    }
}

/// Whether the key and value are the top-level `guarantee`, written in the wrong place.
fn names_guarantee(key: &str, value: &Value) -> bool {
    matches!(key, "guarantee" | "topology.guarantee")
        && value.as_str().is_some_and(|text| text.to_ascii_lowercase().ends_with("once"))
}

/// The known key that `key` misspells, leaves the prefix off, or spells as nested maps.
fn near_miss(key: &str, value: &Value) -> Option<&'static str> {
    let names = || KEYS.iter().map(|(name, ..)| *name);
    let inner = value.as_object().and_then(|map| map.keys().next());
    let dotted = inner.map_or(key.replace(['_', '-'], "."), |inner| format!("{key}.{inner}"));
    nearest(&dotted, names()).or_else(|| {
        names().find(|name| match inner {
            Some(_) => name.starts_with(&dotted),
            None if *name == NAME => false,
            None => {
                name.strip_prefix("topology.") == Some(&dotted)
                    || name.strip_suffix(".secs") == Some(&dotted)
            }
        })
    })
}

/// Says what `value` should have been, unless it fits. Null always fits: as in Storm, it unsets a
/// key.
fn mismatch(kind: Type, value: &Value) -> Option<String> {
    let variable = |(name, value): (&String, &Value)| {
        !name.is_empty()
            && !name.contains(['=', '\0'])
            && value.as_str().is_some_and(|text| !text.contains('\0'))
    };
    let (fits, wanted) = match kind {
        Type::Whole(min, max) => (
            value.as_u64().is_some_and(|number| (min..=max).contains(&number)),
            format!("a whole number from {min} to {max}"),
        ),
        Type::Flag => (value.is_boolean(), "true or false".into()),
        Type::Text => (value.is_string(), "text".into()),
        Type::Texts => (
            value.as_array().is_some_and(|items| items.iter().all(Value::is_string)),
            "a list of texts".into(),
        ),
        Type::Environment => (
            value.as_object().is_some_and(|variables| variables.iter().all(variable)),
            "a map from variable names to text".into(),
        ),
    };
    (!fits && !value.is_null()).then_some(wanted)
}

fn describe(value: &Value) -> String {
    match value {
        Value::String(text) if !passwords::in_text(text).is_empty() => "this text".into(),
        Value::String(text) => format!("the text {}", quote(text)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "this map".into(),
        _ => value.to_string(),
    }
}

/// Reads the argument of `-c`: `KEY=VALUE`, where a value that is not JSON is text.
///
/// A number that JSON would respell, such as `1.10`, is refused unless the key's type is known.
pub fn parse_override(argument: &str) -> Result<(String, Value), String> {
    let (key, text) = (argument.split_once('=').map(|(key, text)| (key.trim(), text)))
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=VALUE, such as topology.workers=3")?;
    let value = match serde_json::from_str(text) {
        Ok(Value::Number(_)) if key == NAME => text.into(),
        Ok(Value::Number(number)) if number.to_string() != text && passwords::is_named(key) => {
            text.into()
        }
        Ok(Value::Number(number))
            if number.to_string() != text.trim()
                && !is_known(key)
                && why_ignored(key).is_none() =>
        {
            return Err(format!(
                "as a number the value would become {number}: write that, or put double quotes \
                 around it for text, as in '{key}=\"{text}\"'"
            ));
        }
        Ok(value) => value,
        Err(_) => text.into(),
    };
    Ok((key.into(), value))
}
