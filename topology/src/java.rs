//! What a topology with Java components asks of the JVM that each of its workers starts.

use serde_json::Value;

use crate::config::{Config, DEFAULT_WORKER_MEMORY_LIMIT_MB, WORKER_MEMORY_LIMIT_MB, keys};

/// The kind of a component whose object is in the topology's Java folder.
pub const KIND: &str = "java";

/// The stream that leads to metrics consumers, whose ids start with this too.
pub const METRICS: &str = "__metrics";
/// The spout that Storm adds to a topology with a stateful bolt.
pub const CHECKPOINT_SPOUT: &str = "$checkpointspout";

pub const WORKER_CHILDOPTS: &str = "worker.childopts";
pub const CHILDOPTS: &str = "topology.worker.childopts";
pub const WORKER_GC_CHILDOPTS: &str = "worker.gc.childopts";
pub const GC_CHILDOPTS: &str = "topology.worker.gc.childopts";
pub const HEAP_MB: &str = "worker.heap.memory.mb";
pub const LIBRARY_PATH: &str = "java.library.path";
pub const CLASS_PATH_START: &str = "topology.classpath.beginning";
pub const CLASS_PATH_END: &str = "topology.classpath";

/// The paths that one of the two keys adds to the class path. Each of its texts may hold several.
pub fn class_path<'a>(config: &'a Config, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let texts = match config.get(key) {
        Some(Value::Array(items)) => items.as_slice(),
        other => other.map_or(&[][..], std::slice::from_ref),
    };
    let paths = texts.iter().filter_map(Value::as_str).flat_map(|text| text.split(':'));
    paths.filter(|path| !path.is_empty())
}

/// The JVM's options, in Storm's order, so that a later one wins. Of Storm's placeholders, those
/// that name the worker are left in.
pub fn jvm_options(config: &Config) -> Vec<String> {
    let heap_mb = base_heap_mb(config);
    // Storm's own defaults let a topology keep the flags of a collector that is gone.
    let mut options = vec!["-XX:+IgnoreUnrecognizedVMOptions".into(), format!("-Xmx{heap_mb}m")];
    let library_path = config.get(LIBRARY_PATH).and_then(Value::as_str);
    options.extend(library_path.map(|path| format!("-D{LIBRARY_PATH}={path}")));
    options.extend(childopts(config).map(|(_, option)| {
        option.replace("%HEAP-MEM%", &heap_mb.to_string()).replace("%OFF-HEAP-MEM%", "0")
    }));
    options
}

/// The heap's largest size in MB, and the key that states it, if one does.
pub fn stated_heap(config: &Config) -> Option<(&'static str, u64)> {
    let sizes = childopts(config).filter_map(|(key, option)| Some((key, heap_mb_in(option)?)));
    sizes.last().or_else(|| Some((HEAP_MB, number(config, HEAP_MB)?)))
}

/// A worker's memory limit unless one is set. A JVM takes much beside its heap.
pub fn default_memory_limit_mb(config: &Config) -> u32 {
    let heap_mb = stated_heap(config).map_or(0, |(_, mb)| mb);
    u32::try_from(heap_mb.saturating_mul(2)).unwrap_or(u32::MAX).max(DEFAULT_WORKER_MEMORY_LIMIT_MB)
}

/// The heap of a JVM whose childopts give no size.
fn base_heap_mb(config: &Config) -> u64 {
    let limit = number(config, WORKER_MEMORY_LIMIT_MB);
    number(config, HEAP_MB).unwrap_or(limit.unwrap_or(DEFAULT_WORKER_MEMORY_LIMIT_MB.into()) / 2)
}

fn number(config: &Config, key: &str) -> Option<u64> {
    keys::whole(config.get(key)?).filter(|number| *number > 0)
}

/// Each option with its key. Text is split at spaces, and the items of a list are not.
fn childopts(config: &Config) -> impl Iterator<Item = (&'static str, &str)> {
    let has_own_gc = config.get(GC_CHILDOPTS).is_some_and(|value| !value.is_null());
    let gc = if has_own_gc { GC_CHILDOPTS } else { WORKER_GC_CHILDOPTS };
    [WORKER_CHILDOPTS, CHILDOPTS, gc].into_iter().flat_map(|key| {
        let options: Vec<&str> = match config.get(key) {
            Some(Value::String(text)) => text.split_whitespace().collect(),
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        };
        options.into_iter().filter(|it| !it.trim().is_empty()).map(move |option| (key, option))
    })
}

/// Reads an option such as `-Xmx2g`.
fn heap_mb_in(option: &str) -> Option<u64> {
    let size = option.strip_prefix("-Xmx").or_else(|| option.strip_prefix("-XX:MaxHeapSize="))?;
    let digits = size.trim_end_matches(char::is_alphabetic);
    let units = ["", "k", "m", "g", "t"];
    let power = units.iter().position(|unit| unit.eq_ignore_ascii_case(&size[digits.len()..]))?;
    Some(digits.parse::<u64>().ok()?.saturating_mul(1 << (10 * power)).div_ceil(1 << 20))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(pairs: Value) -> Config {
        serde_json::from_value(pairs).unwrap()
    }

    #[test]
    fn the_heap_is_half_of_the_memory_limit_unless_it_is_stated() {
        assert_eq!(jvm_options(&Config::new())[1..], ["-Xmx2048m"]);
        assert_eq!(jvm_options(&config(json!({ WORKER_MEMORY_LIMIT_MB: 900 })))[1..], ["-Xmx450m"]);
        let stated = config(json!({ HEAP_MB: 700, WORKER_CHILDOPTS: "-Xmx%HEAP-MEM%m" }));
        assert_eq!(jvm_options(&stated)[1..], ["-Xmx700m", "-Xmx700m"]);
        assert_eq!(stated_heap(&stated), Some((HEAP_MB, 700)));
    }

    #[test]
    fn options_come_in_storms_order_and_the_last_size_counts() {
        let config = config(json!({
            WORKER_CHILDOPTS: " -Xmx1g  -Da=1 ",
            CHILDOPTS: ["-Db=two words", "-Xmx6G", ""],
            WORKER_GC_CHILDOPTS: "-XX:+UseG1GC",
            GC_CHILDOPTS: "-XX:+UseZGC",
        }));
        let options = ["-Xmx1g", "-Da=1", "-Db=two words", "-Xmx6G", "-XX:+UseZGC"];
        assert_eq!(jvm_options(&config)[2..], options);
        assert_eq!(stated_heap(&config), Some((CHILDOPTS, 6144)));
        assert_eq!(default_memory_limit_mb(&config), 12_288);
    }

    #[test]
    fn sizes_are_read_as_the_jvm_reads_them() {
        let sizes =
            ["-Xmx512m", "-Xmx1048577", "-XX:MaxHeapSize=2048k", "-Xmx1gb", "-Xmx", "-Xms1g"];
        assert_eq!(sizes.map(heap_mb_in), [Some(512), Some(2), Some(2), None, None, None]);
    }
}
